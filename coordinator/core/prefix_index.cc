#include "coordinator/core/prefix_index.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "base/cache_group.h"
#include "base/salt_key.h"

namespace lockstep {

std::vector<PrefixMark> prefix_marks(std::span<const TokenId> tokens, std::string_view cache_salt) {
  std::vector<PrefixMark> marks;
  for (PrefixMark mark{.key = salt_key(cache_salt)[0]};;) {
    const size_t pages = std::max<size_t>(1, std::bit_floor<size_t>(mark.pages) / 4);
    if (tokens.size() < pages * kPageTokens) return marks;
    const std::span<const TokenId> part = tokens.first(pages * kPageTokens);
    tokens = tokens.subspan(part.size());
    mark.key = XXH3_64bits_withSeed(part.data(), part.size_bytes(), mark.key);
    mark.pages += static_cast<int>(pages);
    marks.push_back(mark);
  }
}

void PrefixIndex::note(Epoch epoch, int64_t cache_pages, std::span<const PrefixMark> marks) {
  Cache& cache = caches_[epoch];
  total_pages_ += cache_pages - std::exchange(cache.pages, cache_pages);
  grow();
  // The buckets are far apart, so their cache misses may as well overlap.
  for (const PrefixMark& mark : marks) {
    __builtin_prefetch(&buckets_[bucket_of(static_cast<uint32_t>(mark.key))]);
  }
  int new_pages = 0;
  for (int before = 0; const PrefixMark& mark : marks) {
    const bool held = touch({epoch, static_cast<uint32_t>(mark.key), cache.clock});
    if (!held) new_pages += mark.pages - before;
    before = mark.pages;
  }
  cache.clock += new_pages;
}

void PrefixIndex::forget(Epoch epoch) {
  if (const auto cache = caches_.extract(epoch)) total_pages_ -= cache.mapped().pages;
}

std::array<Epoch, PrefixIndex::kMaxHolders> PrefixIndex::holders(PrefixMark mark) const {
  const auto key = static_cast<uint32_t>(mark.key);
  std::array<Epoch, kMaxHolders> epochs{};
  for (size_t found = 0; const Slot& slot : buckets_[bucket_of(key)]) {
    if (slot.key == key && valid(slot)) epochs.at(found++) = slot.epoch;
  }
  return epochs;
}

bool PrefixIndex::valid(const Slot& slot) const {
  const auto cache = caches_.find(slot.epoch);
  return cache != caches_.end() && cache->second.clock - slot.seen <= cache->second.pages;
}

// Puts the slot first in its bucket. True if its replica held the prefix already.
bool PrefixIndex::touch(Slot slot) {
  Bucket& bucket = buckets_[bucket_of(slot.key)];
  auto victim = bucket.begin();
  for (int others = 0; victim != bucket.end() - 1; ++victim) {
    if (victim->key == slot.key && (victim->epoch == slot.epoch || ++others == kMaxHolders)) break;
  }
  const bool held = victim->key == slot.key && victim->epoch == slot.epoch && valid(*victim);
  std::move_backward(bucket.begin(), victim, victim + 1);
  bucket.front() = slot;
  return held;
}

// To a slot for each page of cache, which is as many marks as the caches can hold.
void PrefixIndex::grow() {
  const size_t wanted = std::min(kMaxBytes, static_cast<size_t>(total_pages_) * sizeof(Slot));
  if (wanted <= bytes()) return;
  const std::vector<Bucket> old =
      std::exchange(buckets_, std::vector<Bucket>(std::bit_ceil(wanted) / sizeof(Bucket)));
  for (const Bucket& bucket : old) {
    for (const Slot& slot : bucket | std::views::reverse) {
      if (valid(slot)) touch(slot);
    }
  }
}

}  // namespace lockstep
