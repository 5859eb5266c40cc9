#include "worker/schedule/sequence_rules.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

namespace lockstep {
namespace {

// Both are sorted by id. A ban replaces the token's own bias.
std::vector<TokenBias> with_bans(std::span<const TokenBias> biases, std::span<const TokenId> ids) {
  std::vector<TokenBias> bans;
  for (const TokenId id : ids) bans.push_back({id, -INFINITY});
  std::vector<TokenBias> all;
  std::ranges::set_union(bans, biases, std::back_inserter(all), {}, &TokenBias::id, &TokenBias::id);
  return all;
}

}  // namespace

std::unique_ptr<SequenceRules> SequenceRules::of(const Request& request,
                                                 std::unique_ptr<TokenFilter> filter) {
  if (!filter && request.rules == LogitRules{}) return nullptr;
  return std::make_unique<SequenceRules>(request, std::move(filter));
}

SequenceRules::SequenceRules(const Request& request, std::unique_ptr<TokenFilter> filter)
    : penalties_{request.rules.repetition_penalty, request.rules.frequency_penalty,
                 request.rules.presence_penalty},
      earliest_stop_(std::ssize(request.prompt) + request.rules.min_tokens),
      biases_(request.rules.biases),
      filter_(std::move(filter)) {
  if (request.rules.min_tokens == 0) return;
  stop_ids_ = request.stop_ids;
  std::ranges::sort(stop_ids_);
  stop_ids_.erase(std::unique(stop_ids_.begin(), stop_ids_.end()), stop_ids_.end());
  // With a grammar the mask holds them back, since only it can tell if anything else is left.
  early_biases_ = filter_ ? biases_ : with_bans(biases_, stop_ids_);
}

std::optional<StepRules> SequenceRules::plan(int draw, int position, int seat) const {
  const std::vector<TokenBias>& biases = position < earliest_stop_ ? early_biases_ : biases_;
  if (!penalised() && biases.empty() && !filter_) return std::nullopt;
  return StepRules{draw, penalties_, seat, biases, filter_ != nullptr};
}

int SequenceRules::fill(int position, std::span<const TokenId> drafts, std::span<uint32_t> masks) {
  const size_t words = masks.size() / (drafts.size() + 1);
  std::span<uint32_t> mask = masks.first(words);
  fill_one(position, mask);
  for (const TokenId draft : drafts) {
    if (ending_ || (mask[draft / 32] >> draft % 32 & 1) == 0 || !filter_->suppose(draft)) break;
    ++supposed_;
    mask = masks.subspan(supposed_ * words, words);
    fill_one(position + supposed_, mask);
  }
  return supposed_;
}

void SequenceRules::fill_one(int position, std::span<uint32_t> mask) {
  if (Status filled = filter_->fill(mask); !filled) {
    ending_ = filter_->finished() ? Status() : std::move(filled);
  } else if (position < earliest_stop_) {
    hold_back_stops(mask);
  }
}

// The grammar comes first: where it allows nothing else, the stop ids stay.
void SequenceRules::hold_back_stops(std::span<uint32_t> mask) const {
  std::vector<TokenId> held;
  for (const TokenId id : stop_ids_) {
    const uint32_t bit = 1U << id % 32;
    if ((mask[id / 32] & bit) != 0) held.push_back(id);
    mask[id / 32] &= ~bit;
  }
  if (std::ranges::any_of(mask, [](uint32_t word) { return word != 0; })) return;
  for (const TokenId id : held) mask[id / 32] |= 1U << id % 32;
}

bool SequenceRules::admit(int accepted, TokenId token) {
  if (accepted < supposed_) ending_.reset();  // it lay beyond a rejected draft
  if (std::exchange(supposed_, 0) > 0) filter_->settle(accepted);
  if (!ending_ && !filter_->accept(token)) {
    ending_ =
        Status(internal_error("the model gave no chance to any token that the grammar allows"));
  }
  return !ending_;
}

void SequenceRules::end(RequestUpdate& update) const {
  const Status& ending = ending_.value();
  if (ending) {
    update.finish = Finish::kStop;
  } else {
    update.error = ending.error();
  }
}

}  // namespace lockstep
