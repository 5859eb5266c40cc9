#include "worker/schedule/ngram_drafter.h"

#include <bit>

namespace lockstep {
namespace {

// The longest n-gram that is indexed. So are those of a half, a quarter and so on of its length.
constexpr int kLongestNgram = 8;
// A longer match counts as this long.
constexpr int kLongestMatch = 32;

constexpr size_t kSlotsPerToken = 8;
constexpr size_t kFewestSlots = 1 << 12;
constexpr size_t kMostSlots = 1 << 20;

// Matches of 1, 2, 3, 4 to 7, 8 to 15, 16 to 31 and 32 tokens each have a hit rate.
int kind_of(int matched) {
  if (matched < 4) return matched - 1;
  return static_cast<int>(std::bit_width(static_cast<unsigned>(std::min(matched, kLongestMatch))));
}

// Visits the slot of each indexed n-gram with which `tokens` end.
void each_slot(std::vector<int32_t>& table, std::span<const TokenId> tokens, auto visit) {
  uint64_t hash = 0;
  for (size_t n = 1; n <= std::min<size_t>(kLongestNgram, tokens.size()); ++n) {
    hash = (std::rotl(hash, 29) + tokens[tokens.size() - n] + 1) * 0x9e3779b97f4a7c15;
    if (std::has_single_bit(n)) visit(table[(hash >> 32) & (table.size() - 1)]);
  }
}

// How many of the tokens before `source` equal the last of `tokens`.
int match_at(std::span<const TokenId> tokens, int source) {
  const int most = std::min(source, kLongestMatch);
  int length = 0;
  while (length < most && tokens[source - 1 - length] == tokens.rbegin()[length]) ++length;
  return length;
}

}  // namespace

NgramDrafter::NgramDrafter()
    : hits_{HitRate(0.15f), HitRate(0.3f), HitRate(0.45f), HitRate(0.6f),
            HitRate(0.8f),  HitRate(0.9f), HitRate(0.95f)} {}

void NgramDrafter::follow(std::span<const TokenId> tokens, int drawn, std::span<const TokenId>) {
  const int known = static_cast<int>(tokens.size());
  make_room(known);
  const int limit = indexed_ + kIndexedPerStep;
  index(tokens.first(std::min(known - drawn, limit)));
  for (int end = known - drawn + 1; end <= known; ++end) {
    score(tokens.first(end));
    index(tokens.first(std::min(end, limit)));
    search(tokens.first(end));
  }
}

// A larger table is filled afresh over the following steps. The current match outlives the old one.
void NgramDrafter::make_room(int tokens) {
  const size_t slots = std::clamp(std::bit_ceil(tokens * kSlotsPerToken), kFewestSlots, kMostSlots);
  if (slots <= table_.size()) return;
  table_.assign(slots, 0);
  indexed_ = 0;
}

void NgramDrafter::index(std::span<const TokenId> tokens) {
  for (; indexed_ < std::ssize(tokens); ++indexed_) {
    each_slot(table_, tokens.first(indexed_), [this](int32_t& slot) { slot = indexed_; });
  }
}

// The last token has just been drawn.
void NgramDrafter::score(std::span<const TokenId> tokens) {
  if (matched_ == 0) return;
  const bool hit = tokens[source_++] == tokens.back();
  hits_[kind_of(matched_)].score(hit);
  matched_ = hit ? std::min(matched_ + 1, kLongestMatch) : 0;
}

// Only a longer match replaces the current one, so a copy keeps to its original.
void NgramDrafter::search(std::span<const TokenId> tokens) {
  each_slot(table_, tokens, [&](int32_t source) {
    if (const int length = match_at(tokens, source); length > matched_) {
      source_ = source;
      matched_ = length;
    }
  });
}

// Where the source runs into the guesses, the sequence is taken to repeat with that period.
void NgramDrafter::guess(std::span<const TokenId> tokens, int count,
                         std::vector<TokenGuess>& guesses) const {
  if (matched_ == 0) return;
  const std::span<const TokenId> period = tokens.subspan(source_);
  for (int i = 0; i < count; ++i) {
    guesses.push_back({period[i % period.size()], hits_[kind_of(matched_ + i)].chance()});
  }
}

}  // namespace lockstep
