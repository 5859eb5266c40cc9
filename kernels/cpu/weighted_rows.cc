#include <algorithm>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/weighted_rows.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include "kernels/cpu/tile_run-inl.h"

// What a product needs when its sums run down the rows of a matrix, and not along them.

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// The sums, these vectors of one row and one weight fill the registers.
constexpr int kTileSums = 4;
constexpr int kTileVectors = kManyRegisters ? 4 : 2;

// `left` is under kLanes only for a row's tail, which is a tile of one vector.
template <int kSums, int kVectors, class T>
HWY_INLINE void add_tile(Rows<const float> weights, Rows<const T> rows, int count, int left,
                         Rows<float> out) {
  Vector sums[kSums][kVectors];
#pragma GCC unroll 16
  for (int n = 0; n < kSums * kVectors; ++n) {
    sums[n / kVectors][n % kVectors] = load(out[n / kVectors] + n % kVectors * kLanes, left);
  }
  for (int k = 0; k < count; ++k) {
    Vector terms[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) terms[v] = load(rows[k] + v * kLanes, left);
#pragma GCC unroll 4
    for (int i = 0; i < kSums; ++i) {
      const Vector weight = splat(weights[i][k]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(weight, terms[v], sums[i][v]);
    }
  }
#pragma GCC unroll 16
  for (int n = 0; n < kSums * kVectors; ++n) {
    store(sums[n / kVectors][n % kVectors], out[n / kVectors] + n % kVectors * kLanes, left);
  }
}

template <int kSums, class T>
HWY_NOINLINE void add_strip(Rows<const float> weights, Rows<const T> rows, int count, int width,
                            Rows<float> out) {
  int c = 0;
  for (; c + kTileVectors * kLanes <= width; c += kTileVectors * kLanes) {
    add_tile<kSums, kTileVectors>(weights, rows.from(0, c), count, kLanes, out.from(0, c));
  }
  for (; c < width; c += kLanes) {
    add_tile<kSums, 1>(weights, rows.from(0, c), count, width - c, out.from(0, c));
  }
}

template <class T>
void add_rows_of(const ConstTensor& weights, const ConstTensor& rows, const Tensor& sums) {
  const Rows<const float> factors{weights.row<float>(0), weights.stride};
  const Rows<const T> terms{rows.row<T>(0), rows.stride};
  const Rows<float> out{sums.row<float>(0), sums.stride};
  int i = 0;
  for (; i + kTileSums <= sums.rows; i += kTileSums) {
    add_strip<kTileSums>(factors.from(i), terms, rows.rows, sums.columns, out.from(i));
  }
  for (; i < sums.rows; ++i) {
    add_strip<1>(factors.from(i), terms, rows.rows, sums.columns, out.from(i));
  }
}

template <DType kType>
void transpose_tiles(const std::byte* tiles, int first_column, int columns, Rows<float> out) {
  TileRun<kType> run;
  static_assert(kTransposedColumns % run.kColumns == 0);
  for (int start = 0; start < columns; start += run.kColumns) {
    run.open(tiles, (first_column + start) / run.kColumns);
    for (int k = 0; k < std::min(run.kColumns, columns - start); ++k) {
      for (int row = 0; row < kTileRows; row += kLanes) {
        store(hn::Mul(run.term(k, row), run.factor(row)), out[start + k] + row);
      }
    }
  }
}

}  // namespace

void add_weighted_rows(const ConstTensor& weights, const ConstTensor& rows, const Tensor& sums) {
  if (rows.dtype == DType::kBF16) return add_rows_of<hwy::bfloat16_t>(weights, rows, sums);
  if (rows.dtype == DType::kF16) return add_rows_of<hwy::float16_t>(weights, rows, sums);
  LS_CHECK(rows.dtype == DType::kF32);
  add_rows_of<float>(weights, rows, sums);
}

void transpose_blocks(const ConstTensor& weight, int first_column, const Tensor& out) {
  LS_CHECK(first_column % kTransposedColumns == 0 && out.columns % kTileRows == 0);
  void (*transpose)(const std::byte*, int, int, Rows<float>) = nullptr;
  with_blocked_type(weight.dtype, [&]<DType kType>() { transpose = transpose_tiles<kType>; });
  for (int row = 0; row < out.columns; row += kTileRows) {
    transpose(tiles_of(weight, row), first_column, out.rows, {out.row<float>(0) + row, out.stride});
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(add_weighted_rows);
HWY_EXPORT(transpose_blocks);

void add_weighted_rows(const ConstTensor& weights, const ConstTensor& rows, const Tensor& sums) {
  HWY_DYNAMIC_DISPATCH(add_weighted_rows)(weights, rows, sums);
}

void transpose_blocks(const ConstTensor& weight, int first_column, const Tensor& out) {
  HWY_DYNAMIC_DISPATCH(transpose_blocks)(weight, first_column, out);
}

}  // namespace lockstep::cpu
#endif
