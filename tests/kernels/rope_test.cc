#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

struct Case {
  AttentionShape shape;
  bool norms;
  Padding padding = kDense;
  int rotated = shape.head_dim;
  bool values = true;

  int columns() const { return (shape.heads + (values ? 2 : 1) * shape.kv_heads) * shape.head_dim; }
};

constexpr Case kCases[] = {
    {{2, 2, 16}, false}, {{6, 2, 16}, true, kStrided}, {{8, 2, 32}, true},
    {{9, 3, 64}, false}, {{7, 1, 64}, true, kStrided}, {{3, 1, 80}, false, kStrided},
    {{20, 1, 80}, true}, {{16, 2, 128}, true},         {{4, 1, 128}, false},
};

// Narrow rotations, and an indexer's cache with no values.
constexpr Case kPartialCases[] = {
    {{16, 2, 128}, true, kDense, 64},       {{3, 1, 80}, false, kStrided, 20},
    {{6, 2, 32}, true, kDense, 28},         {{4, 1, 128}, true, kStrided, 64, false},
    {{1, 1, 32}, false, kDense, 32, false}, {{18, 2, 16}, true, kDense, 4, false}};

constexpr int kPositions = 500;
constexpr int kPages = 21;
constexpr float kKeyScale = 0.3f;
constexpr float kValueScale = 0.0017f;  // small enough to saturate
constexpr float kEpsilon = 1e-2f;       // large enough to show

struct Inputs {
  Inputs(const Case& c, DType type)
      : qkv(random_matrix(kMostTokens, c.columns(), type, 1)),
        norms(random_matrix(2, c.shape.head_dim, DType::kF32, 2, 0.5f, 1)),
        rotations(random_matrix(kPositions, c.rotated, DType::kF32, 3)),
        slots(kPages * kPageTokens) {
    std::iota(slots.begin(), slots.end(), 0);
    std::shuffle(slots.begin(), slots.end(), std::mt19937(4));
    for (int t = 0; t < kMostTokens; ++t) {
      positions.push_back(kPositions - 1 - t * 7 % kPositions);
      if (t % 11 == 5) slots[t] = -1;
    }
  }

  Matrix qkv;
  Matrix norms;  // of queries, then of keys
  Matrix rotations;
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;
};

// Moves each token's heads out of the cache into `rows`, which leaves the cache all NaN unless
// something else was written.
void take_from_cache(Matrix cache, std::span<const int32_t> slots, int kv_heads, int column,
                     Matrix& rows) {
  for (int t = 0; t < rows.rows; ++t) {
    for (int h = 0; h < kv_heads && slots[t] >= 0; ++h) {
      float* head = cache[cache_row(slots[t], h, kv_heads)];
      std::copy_n(head, cache.columns, rows[t] + column + h * cache.columns);
      std::fill_n(head, cache.columns, NAN);
    }
  }
  EXPECT_TRUE(same_bits(cache, Matrix(cache.rows, cache.columns))) << "in an unused slot";
}

// Returns qkv as the op leaves it, but with the keys and values that went to the cache.
Matrix rope_cache(Backend& backend, const Case& c, const Inputs& in, Range tokens,
                  bool e4m3 = false) {
  const DType type = backend.traits().activations;
  const AttentionShape& shape = c.shape;
  const auto part = [&](const std::vector<int32_t>& all) {
    return std::vector(all.begin() + tokens.begin, all.begin() + tokens.end);
  };
  const Matrix empty(kPages * shape.kv_heads * kPageTokens, shape.head_dim);
  const DeviceMatrix qkv(backend, in.qkv.slice_rows(tokens), type, c.padding);
  const DeviceMatrix rotations(backend, in.rotations, DType::kF32);
  const DeviceMatrix keys(backend, empty, e4m3 ? DType::kE4M3 : type);
  const DeviceMatrix values(backend, empty, e4m3 ? DType::kE4M3 : type);
  const DeviceArray<float> query_norm(backend, in.norms.slice_rows({0, 1}).values);
  const DeviceArray<float> key_norm(backend, in.norms.slice_rows({1, 2}).values);
  const DeviceArray<int32_t> positions(backend, part(in.positions));
  const DeviceArray<int32_t> slots(backend, part(in.slots));
  backend.run(RopeCache{
      .shape = shape,
      .qkv = qkv.tensor(),
      .query_norm = c.norms ? query_norm.data() : nullptr,
      .key_norm = c.norms ? key_norm.data() : nullptr,
      .epsilon = kEpsilon,
      .rotations = rotations.tensor(),
      .positions = positions.data(),
      .slots = slots.data(),
      .cache = {keys.tensor(), c.values ? values.tensor() : Tensor{}, kKeyScale, kValueScale}});
  Matrix rows = qkv.read();
  const int first_key = shape.heads * shape.head_dim;
  const int first_value = first_key + shape.kv_heads * shape.head_dim;
  take_from_cache(keys.read(), part(in.slots), shape.kv_heads, first_key, rows);
  if (c.values) take_from_cache(values.read(), part(in.slots), shape.kv_heads, first_value, rows);
  return rows;
}

std::vector<double> normalised(const float* head, const float* weight, int size) {
  std::vector<double> x(head, head + size);
  if (!weight) return x;
  const double rms =
      std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / size + kEpsilon);
  for (int i = 0; i < size; ++i) x[i] *= weight[i] / rms;
  return x;
}

void compare_token(const Case& c, const Inputs& in, DType type, const Matrix& got, int t,
                   Comparison& comparison) {
  const int size = c.shape.head_dim;
  const int half = c.rotated / 2;
  const int rotated = in.slots[t] < 0 ? 0 : c.shape.heads + c.shape.kv_heads;
  const float* rotation = in.rotations[in.positions[t]];
  for (int h = 0; h < rotated; ++h) {
    const float* weight = c.norms ? in.norms[h < c.shape.heads ? 0 : 1] : nullptr;
    const std::vector<double> x = normalised(in.qkv[t] + h * size, weight, size);
    for (int i = 0; i < size; ++i) {
      const bool turns = i < c.rotated;
      const double along = turns ? x[i] * rotation[i % half] : x[i];
      const double across =
          turns ? (i < half ? -x[i + half] : x[i - half]) * rotation[half + i % half] : 0;
      comparison.add(t, h * size + i, got[t][h * size + i], along + across,
                     roundoff(type) * std::abs(along + across) +
                         0x1p-20 * (std::abs(along) + std::abs(across)));
    }
  }
  for (int i = rotated * size; i < got.columns; ++i)
    comparison.add(t, i, got[t][i], in.qkv[t][i], 0);
}

void expect_reference(Backend& backend, const Case& c) {
  SCOPED_TRACE(fmt::format("{} heads, {} KV heads of {}, {} rotated, norms {}", c.shape.heads,
                           c.shape.kv_heads, c.shape.head_dim, c.rotated, c.norms));
  must(backend.supports(c.shape));
  const DType type = backend.traits().activations;
  const Inputs in(c, type);
  const Matrix got =
      at_every_token_count([&](Range tokens) { return rope_cache(backend, c, in, tokens); });
  Comparison comparison;
  for (int t = 0; t < got.rows; ++t) compare_token(c, in, type, got, t, comparison);
  EXPECT_TRUE(comparison.result());
}

class RopeCacheOp : public OnEachDevice {};
LS_ON_EACH_DEVICE(RopeCacheOp);

TEST_P(RopeCacheOp, MatchesTheReferenceWithTheSameBitsAtEveryTokenCount) {
  for (const Case& c : kCases) expect_reference(backend(), c);
}

TEST_P(RopeCacheOp, ItMayTurnPartOfAHeadAndCacheNoValues) {
  for (const Case& c : kPartialCases) expect_reference(backend(), c);
}

TEST_P(RopeCacheOp, AnE4M3CacheHoldsWhatAnotherWouldOverItsScale) {
  for (const Case& c : kCases) {
    const Inputs in(c, backend().traits().activations);
    Matrix expected = rope_cache(backend(), c, in, {0, kMostTokens});
    const int first_key = c.shape.heads * c.shape.head_dim;
    const int first_value = first_key + c.shape.kv_heads * c.shape.head_dim;
    for (int t = 0; t < expected.rows; ++t) {
      for (int i = first_key; i < expected.columns && in.slots[t] >= 0; ++i) {
        const float scale = i < first_value ? kKeyScale : kValueScale;
        expected[t][i] = e4m3_to_float(float_to_e4m3(expected[t][i] / scale));
      }
    }
    EXPECT_TRUE(same_bits(rope_cache(backend(), c, in, {0, kMostTokens}, true), expected))
        << "with heads of " << c.shape.head_dim;
  }
}

}  // namespace
}  // namespace lockstep
