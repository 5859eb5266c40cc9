#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/cluster_message.h"

namespace lockstep {

// Names the first `pages` pages of a sequence.
struct PrefixMark {
  uint64_t key = 0;
  int pages = 0;
};

// Shortest first, and four to each doubling of length: a sequence has a few dozen marks at most,
// and the longest that two sequences share covers over four fifths of their common pages.
std::vector<PrefixMark> prefix_marks(std::span<const TokenId> tokens,
                                     std::string_view cache_salt = {});

// A guess at which replicas have which prefixes cached. A wrong guess costs only time.
//
// It is a set-associative table, so its size is bounded and nothing is ever deleted: an entry is
// void once its replica is gone, or has since been sent more new pages than its cache holds.
class PrefixIndex {
 public:
  static constexpr int kMaxHolders = 4;
  static constexpr size_t kMaxBytes = size_t{64} << 20;

  // Notes that a replica, whose cache holds `cache_pages`, computes this sequence.
  void note(Epoch epoch, int64_t cache_pages, std::span<const PrefixMark> marks);
  void forget(Epoch epoch);

  // The latest replicas to have seen the prefix, followed by kNoEpoch.
  std::array<Epoch, kMaxHolders> holders(PrefixMark mark) const;

  size_t bytes() const { return buckets_.size() * sizeof(Bucket); }

 private:
  struct Cache {
    uint32_t clock = 0;  // counts new pages, and wraps
    int64_t pages = 0;
  };

  struct Slot {
    Epoch epoch = kNoEpoch;
    uint32_t key = 0;   // the low half, which also picks the bucket
    uint32_t seen = 0;  // by its cache's clock
  };

  using Bucket = std::array<Slot, 2 * kMaxHolders>;  // latest first

  size_t bucket_of(uint32_t key) const { return key & (buckets_.size() - 1); }
  bool valid(const Slot& slot) const;
  bool touch(Slot slot);
  void grow();

  std::unordered_map<Epoch, Cache> caches_;
  int64_t total_pages_ = 0;
  std::vector<Bucket> buckets_{1};  // a power of two of them
};

}  // namespace lockstep
