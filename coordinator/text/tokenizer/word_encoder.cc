#include "coordinator/text/tokenizer/word_encoder.h"

#include <algorithm>

namespace lockstep::bpe {
namespace {

constexpr TokenId kAbsorbed = -1;

}  // namespace

Status WordEncoder::append(std::string_view word, std::vector<TokenId>& ids) {
  if (word.size() > INT32_MAX) return invalid("a word of {} bytes is too long", word.size());
  if (const auto whole = model_.ignores_merges() ? model_.find(word) : std::nullopt) {
    ids.push_back(*whole);
    return {};
  }
  symbols_.clear();
  model_.spell_out(word, symbols_);
  merge_all();
  for (int32_t at = 0; at < std::ssize(symbols_); at = links_[at].next) ids.push_back(symbols_[at]);
  return {};
}

const Model::Merge* WordEncoder::merge_at(int32_t left) const {
  if (left < 0 || symbols_[left] == kAbsorbed) return nullptr;
  const int32_t right = links_[left].next;
  if (right == std::ssize(symbols_)) return nullptr;
  return model_.find_merge(symbols_[left], symbols_[right]);
}

void WordEncoder::offer(int32_t left) {
  const Model::Merge* merge = merge_at(left);
  if (merge == nullptr) return;
  heap_.push_back(
      {static_cast<uint64_t>(merge->rank) << 32 | static_cast<uint64_t>(left), merge->result});
  std::push_heap(heap_.begin(), heap_.end());
}

void WordEncoder::merge_all() {
  const auto count = static_cast<int32_t>(symbols_.size());
  links_.resize(count);
  for (int32_t at = 0; at < count; ++at) links_[at] = {at - 1, at + 1};
  for (int32_t at = 0; at < count; ++at) offer(at);

  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end());
    const Candidate best = heap_.back();
    heap_.pop_back();
    const auto left = static_cast<int32_t>(best.order & UINT32_MAX);
    // Either symbol may have joined another since this pair was offered.
    const Model::Merge* merge = merge_at(left);
    if (merge == nullptr || merge->result != best.result) continue;

    const int32_t right = links_[left].next;
    const int32_t after = links_[right].next;
    symbols_[left] = best.result;
    symbols_[right] = kAbsorbed;
    links_[left].next = after;
    if (after < count) links_[after].previous = left;
    offer(links_[left].previous);
    offer(left);
  }
}

}  // namespace lockstep::bpe
