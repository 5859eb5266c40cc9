#include <algorithm>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blocked_matmul.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include "kernels/cpu/tile_run-inl.h"

// An output is a total over the runs of its row, in order, of factor * sum, where the sum starts at
// zero and takes the run's x * term in order. Both paths below do exactly that.

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// The rows that are multiplied together: enough sums to hide the latency of each.
constexpr int kStripTiles = kBlockedOutputGrain / kTileRows;
constexpr int kStripRows = kStripTiles * kTileRows;
constexpr int kStripVectors = kStripRows / kLanes;

struct Strip {
  // At the end of a weight the last tiles repeat, and their results are dropped.
  const std::byte* tiles[kStripTiles];
  const std::byte* next;  // only fetched, so it may lie past the end
  int columns;
};

// One run of each of a strip's tiles. As it is read, as much of the next strip is fetched.
template <DType kType>
class StripRun {
 public:
  static constexpr TiledLayout kLayout{kType};
  static constexpr int kColumns = kLayout.run_columns;

  HWY_INLINE void open(const Strip& strip, int first_column) {
    constexpr int kBytes = kStripTiles * kLayout.tile_bytes() / kLayout.runs();
    const int index = first_column / kColumns;
    ahead_ = strip.next + int64_t{index} * kBytes;
    for (int byte = kColumns * kColumnBytes; byte < kBytes; byte += kCacheLineBytes) {
      hwy::Prefetch(ahead_ + byte);
    }
    for (int t = 0; t < kStripTiles; ++t) tiles_[t].open(strip.tiles[t], index);
  }

  // To be called for each even column at least. In bursts, fetches would wait for one another.
  HWY_INLINE void prefetch(int column) const {
    static_assert(2 * kColumnBytes <= kCacheLineBytes);
    if (column % 2 == 0) hwy::Prefetch(ahead_ + column * kColumnBytes);
  }

  HWY_INLINE Vector term(int column, int row) const {
    return tiles_[row / kTileRows].term(column, row % kTileRows);
  }

  HWY_INLINE Vector factor(int row) const {
    return tiles_[row / kTileRows].factor(row % kTileRows);
  }

 private:
  static constexpr int kColumnBytes = kStripRows * kLayout.format.code_bits / 8;

  TileRun<kType> tiles_[kStripTiles];
  const std::byte* ahead_;
};

template <DType kType>
HWY_INLINE void add_column(const StripRun<kType>& run, int column, float x,
                           Vector (&sums)[kStripVectors]) {
#pragma GCC unroll 8
  for (int v = 0; v < kStripVectors; ++v) {
    sums[v] = hn::MulAdd(splat(x), run.term(column, v * kLanes), sums[v]);
  }
}

// One token uses each term once, straight from its code.
template <DType kType>
void multiply_token(const Strip& strip, const float* x, float* totals) {
  StripRun<kType> run;
  for (int start = 0; start < strip.columns; start += run.kColumns) {
    run.open(strip, start);
    Vector sums[kStripVectors];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = splat(0);
    if (HWY_LIKELY(start + run.kColumns <= strip.columns)) {
      for (int k = 0; k < run.kColumns; k += 2) {
        run.prefetch(k);
        add_column(run, k, x[start + k], sums);
        add_column(run, k + 1, x[start + k + 1], sums);
      }
    } else {
      for (int k = 0; start + k < strip.columns; ++k) add_column(run, k, x[start + k], sums);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kStripVectors; ++v) {
      float* const total = totals + v * kLanes;
      store(hn::MulAdd(sums[v], run.factor(v * kLanes), load(total)), total);
    }
  }
}

// Some runs of a strip as floats, for many tokens to use from the first-level cache.
struct Panel {
  static constexpr int kColumns = 128;
  static constexpr int kShortestRun = 16;

  alignas(64) float terms[kColumns][kStripRows];
  float factors[kColumns / kShortestRun][kStripRows];
  int columns;
  int run_columns;
};

template <DType kType>
void fill_panel(const Strip& strip, int first_column, Panel& panel) {
  StripRun<kType> run;
  static_assert(Panel::kColumns % run.kColumns == 0 && run.kColumns >= Panel::kShortestRun);
  panel.columns = std::min(Panel::kColumns, strip.columns - first_column);
  panel.run_columns = run.kColumns;
  for (int start = 0; start < panel.columns; start += run.kColumns) {
    run.open(strip, first_column + start);
    for (int k = 0; k < run.kColumns; ++k) {
      run.prefetch(k);
#pragma GCC unroll 4
      for (int row = 0; row < kStripRows; row += kLanes) {
        store(run.term(k, row), panel.terms[start + k] + row);
      }
    }
    for (int row = 0; row < kStripRows; row += kLanes) {
      store(run.factor(row), panel.factors[start / run.kColumns] + row);
    }
  }
}

// The sums, the terms of one column and one input fill the registers.
constexpr int kMostTileTokens = kManyRegisters ? 8 : 6;

// Adds a panel's part of kVectors vectors of rows, from `row`, to the totals of kTokens tokens.
template <int kTokens, int kVectors>
HWY_INLINE void add_panel_tile(const Panel& panel, Rows<const float> x, int row,
                               Rows<float> totals) {
  for (int start = 0, run = 0; start < panel.columns; start += panel.run_columns, ++run) {
    Vector sums[kTokens][kVectors];
#pragma GCC unroll 16
    for (int n = 0; n < kTokens * kVectors; ++n) sums[n / kVectors][n % kVectors] = splat(0);
    const int end = std::min(start + panel.run_columns, panel.columns);
    for (int k = start; k < end; ++k) {
      Vector terms[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) terms[v] = load(panel.terms[k] + row + v * kLanes);
#pragma GCC unroll 8
      for (int t = 0; t < kTokens; ++t) {
        const Vector input = splat(x[t][k]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[t][v] = hn::MulAdd(input, terms[v], sums[t][v]);
      }
    }
#pragma GCC unroll 16
    for (int n = 0; n < kTokens * kVectors; ++n) {
      const int at = row + n % kVectors * kLanes;
      float* const total = totals[n / kVectors] + at;
      store(
          hn::MulAdd(sums[n / kVectors][n % kVectors], load(panel.factors[run] + at), load(total)),
          total);
    }
  }
}

template <int kTokens = kMostTileTokens>
HWY_NOINLINE void add_panel(const Panel& panel, Rows<const float> x, int tokens,
                            Rows<float> totals) {
  constexpr int kVectors = std::min(kTokens <= 2 ? 4 : 2, kStripVectors);
  int t = 0;
  for (; t + kTokens <= tokens; t += kTokens) {
    for (int row = 0; row < kStripRows; row += kVectors * kLanes) {
      add_panel_tile<kTokens, kVectors>(panel, x.from(t), row, totals.from(t));
    }
  }
  if constexpr (kTokens > 1) {
    if (t < tokens) add_panel<kTokens - 1>(panel, x.from(t), tokens - t, totals.from(t));
  }
}

// All that differs between types.
struct TypeKernels {
  void (*multiply_token)(const Strip&, const float* x, float* totals);
  void (*fill_panel)(const Strip&, int first_column, Panel&);
};

// Enough to make filling a panel cheap, and few enough for their inputs to stay in a cache.
constexpr int kBlockTokens = 16 * kMostTileTokens;

void multiply_strip(const TypeKernels& kernels, const Matmul& op, int first_token, Range outputs) {
  Strip strip{.next = tiles_of(op.weight, outputs.begin + kStripRows),
              .columns = op.weight.columns};
  for (int t = 0; t < kStripTiles; ++t) {
    strip.tiles[t] = tiles_of(op.weight, std::min(outputs.begin + t * kTileRows, outputs.end - 1));
  }
  const Rows<const float> x{op.x.row<float>(first_token), op.x.stride};
  const int tokens = std::min(kBlockTokens, op.x.rows - first_token);
  alignas(64) float totals[kBlockTokens * kStripRows];
  std::fill_n(totals, tokens * kStripRows, 0.0f);
  if (tokens == 1) {
    kernels.multiply_token(strip, x[0], totals);
  } else {
    Panel panel;
    for (int column = 0; column < strip.columns; column += Panel::kColumns) {
      kernels.fill_panel(strip, column, panel);
      add_panel(panel, x.from(0, column), tokens, {totals, kStripRows});
    }
  }
  for (int t = 0; t < tokens; ++t) {
    std::copy_n(totals + t * kStripRows, outputs.size(),
                op.out.row<float>(first_token + t) + outputs.begin);
  }
}

}  // namespace

void blocked_matmul_outputs(const Matmul& op, Range outputs) {
  LS_CHECK(outputs.begin % kTileRows == 0);
  TypeKernels kernels{};
  with_blocked_type(op.weight.dtype,
                    [&]<DType kType>() { kernels = {multiply_token<kType>, fill_panel<kType>}; });
  for (int token = 0; token < op.x.rows; token += kBlockTokens) {
    for (int64_t row = outputs.begin; row < outputs.end; row += kStripRows) {
      multiply_strip(kernels, op, token, {row, std::min(row + kStripRows, outputs.end)});
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(blocked_matmul_outputs);

void blocked_matmul_outputs(const Matmul& op, Range outputs) {
  HWY_DYNAMIC_DISPATCH(blocked_matmul_outputs)(op, outputs);
}

}  // namespace lockstep::cpu
#endif
