#pragma once

#include <compare>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "tests/kernels/matrix/on_device.h"

// Batches of tokens for the ops that take TokenPages.

namespace lockstep {

inline constexpr int kNoSequence = -1;  // of a padding token

struct BatchToken {
  int sequence = 0;
  int position = 0;

  bool is_padding() const { return sequence == kNoSequence; }
  uint64_t seed() const { return (static_cast<uint64_t>(sequence + 1) << 32) + position; }
  auto operator<=>(const BatchToken&) const = default;
};

// Tokens at consecutive positions, which share a page table.
struct TokenRun {
  int sequence = 0;
  int first = 0;
  int count = 1;
};

using TokenRuns = std::vector<TokenRun>;

// The same tokens but for the padding, in runs of at most `count`, and the last run first.
TokenRuns cut_and_reversed(const TokenRuns& runs, int count);

struct PagesSetup {
  // Each is the truth if it is 0.
  int context = 0;
  int longest_run = 0;
  // The runs of a sequence share all its pages. Otherwise each has its own, with NaN past its end.
  bool shared = false;
  // Above 1, the cache is a pooled one, and the sequences have a row for each so many positions.
  int rate = 1;
  // Above 0, a run's table lacks the pages before its first token's window, and so may start at a
  // negative entry.
  int window = 0;
};

// A batch, and a cache that has its sequences on shuffled pages among pages of NaN.
class PagedBatch {
 public:
  // `sequences` have a row for each position.
  PagedBatch(Backend& backend, std::span<const Matrix> sequences, const TokenRuns& runs,
             const PagesSetup& setup);

  const std::vector<BatchToken>& tokens() const { return layout_.tokens; }
  int size() const { return static_cast<int>(tokens().size()); }
  TokenPages pages() const;
  const DeviceMatrix& cache() const { return cache_; }
  // Where each token's own row is. It is negative for a padding token.
  std::vector<int32_t> slots() const;

  // Stacks the row that `make` gives for each token, on any thread. A padding token's is NaN.
  Matrix stack(int columns, const std::function<Matrix(BatchToken)>& make) const;

 private:
  struct Layout {
    Layout(std::span<const Matrix> sequences, const TokenRuns& runs, const PagesSetup& setup);

    std::vector<BatchToken> tokens;
    std::vector<int32_t> positions, tables;
    std::vector<PageId> pages;
    Matrix rows{0, 0};
    int context, longest_run;
  };

  Layout layout_;
  DeviceMatrix cache_;
  DeviceArray<int32_t> positions_, tables_;
  DeviceArray<PageId> pages_;
};

// One row for each token that is not padding.
using TokenResults = std::map<BatchToken, Matrix>;

// Whether there are results, and each is in `known` with the same bits.
testing::AssertionResult agree(const TokenResults& got, const TokenResults& known);

}  // namespace lockstep
