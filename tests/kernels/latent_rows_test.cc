#include <algorithm>
#include <numeric>
#include <random>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_parts.h"

namespace lockstep {
namespace {

constexpr Pairing kHalves = Pairing::kHalves;
constexpr Pairing kNeighbours = Pairing::kNeighbours;

struct Case {
  LatentShape shape;
  int rank;  // 0: the queries have no low-rank form
  Pairing latent_pairing;
  Pairing index_pairing = kHalves;
  Padding padding = kStrided;
};

constexpr Case kCases[] = {
    {real_latents(1), 0, kNeighbours},
    {real_latents(1), 768, kHalves},
    {with_index(real_latents(1), {32, 128, 8}), 1536, kNeighbours, kHalves},
    {with_index(real_latents(1), {3, 64, 8}), 2048, kNeighbours, kNeighbours},
    {with_index(small_latents(1), {1, 64, 8}), 24, kHalves, kNeighbours},
    {with_index(small_latents(1), {9, 128, 8}), 0, kHalves, kHalves},
    {with_index(small_latents(1), {17, 64, 8}), 2051, kNeighbours, kHalves, kMisaligned},
    {{1, 37, 6, 1, 1, {3, 11, 8}}, 19, kNeighbours, kHalves},
    {{1, 5, 70, 1, 1, {2, 300, 8}}, 3, kHalves, kNeighbours, kMisaligned},
};

constexpr int kSlots = 21 * kPageTokens;

// A token's inputs are neighbours in one row, as in a model: the latent's, the query's, the key's.
class CacheProblem {
 public:
  CacheProblem(const Case& c, DType type)
      : case_(c),
        type_(type),
        latent_{0, c.shape.row()},
        query_{latent_.end, latent_.end + c.rank},
        key_{query_.end, query_.end + c.shape.index.head_dim},
        x_(random_matrix(kMostTokens, static_cast<int>(key_.end), type, 1, 1, 0.4f)),
        norms_(random_matrix(1, x_.columns, DType::kF32, 2, 0.5f, 1)),
        biases_(random_matrix(1, x_.columns, DType::kF32, 3)),
        latent_rotary_(c.shape.rotary, c.latent_pairing, kMostTokens, 4),
        key_rotary_(c.shape.rotary, c.index_pairing, kMostTokens, 5),
        slots_(kSlots) {
    std::iota(slots_.begin(), slots_.end(), 0);
    std::shuffle(slots_.begin(), slots_.end(), std::mt19937(6));
    for (int t = 5; t < kMostTokens; t += 11) slots_[t] = -1;
    std::fill(x_[1], x_[2], 0.0f);
    std::fill(x_[2], x_[3], -3.0f);
    // The mean of the squares would lose this row's variance.
    std::ranges::copy(random_matrix(1, x_.columns, type, 7, 2, 250).values, x_[3]);
  }

  // Returns the rows as the op leaves them, but with what went to the caches in its inputs' place.
  Matrix run(Backend& backend, Range tokens) const {
    const std::vector<int32_t> slots(slots_.begin() + tokens.begin, slots_.begin() + tokens.end);
    const DeviceArray<int32_t> device_slots(backend, slots);
    const DeviceMatrix x(backend, x_.slice_rows(tokens), type_, case_.padding);
    const DeviceArray<float> norms(backend, norms_.values), biases(backend, biases_.values);
    const DeviceRotary latent_rotary(backend, latent_rotary_, tokens);
    const DeviceRotary key_rotary(backend, key_rotary_, tokens);
    const DeviceMatrix latents(backend, Matrix(kSlots, case_.shape.row()), type_);
    const DeviceMatrix keys(backend, Matrix(kSlots, std::max(case_.shape.index.head_dim, 1)),
                            type_);
    CacheLatents op{.latent = {x.tensor().slice_columns(latent_), norms.data(),
                               latent_rotary.view(), latents.tensor()},
                    .epsilon = kNormEpsilon,
                    .slots = device_slots.data()};
    if (query_.size() > 0)
      op.query = {x.tensor().slice_columns(query_), norms.data() + query_.begin};
    if (key_.size() > 0) {
      op.index = {x.tensor().slice_columns(key_), norms.data() + key_.begin,
                  biases.data() + key_.begin, key_rotary.view(), keys.tensor()};
    }
    backend.run(op);
    Matrix rows = x.read();
    for (const Range input : {latent_, key_}) {
      EXPECT_TRUE(same_bits(rows.slice_columns(input), x_.slice_rows(tokens).slice_columns(input)));
    }
    take_cached(latents.read(), slots, latent_, rows);
    take_cached(keys.read(), slots, key_, rows);
    return rows;
  }

  void compare(const Matrix& got, int t, Comparison& comparison) const {
    const auto norm_of = [&](int64_t first, int size, bool layer) {
      return normalised(x_[t] + first, size, norms_[0] + first,
                        layer ? biases_[0] + first : nullptr);
    };
    const auto hold = [&](int64_t first, const std::vector<Estimate>& expected) {
      compare_rounded(got, t, static_cast<int>(first), expected, type_, comparison);
    };
    const LatentShape& shape = case_.shape;
    hold(query_.begin, norm_of(query_.begin, case_.rank, false));
    if (slots_[t] < 0) return;
    hold(0, norm_of(0, shape.latent, false));
    std::vector<Estimate> turned = exactly(x_[t] + shape.latent, shape.rotary);
    latent_rotary_.turn(t, turned);
    hold(shape.latent, turned);
    if (key_.size() == 0) return;
    std::vector<Estimate> key = norm_of(key_.begin, shape.index.head_dim, true);
    key_rotary_.turn(t, key);
    hold(key_.begin, key);
  }

 private:
  Case case_;
  DType type_;
  Range latent_, query_, key_;  // columns
  Matrix x_, norms_, biases_;
  HostRotary latent_rotary_, key_rotary_;
  std::vector<int32_t> slots_;
};

class LatentRowOps : public OnEachDevice {};
LS_ON_EACH_DEVICE(LatentRowOps);

TEST_P(LatentRowOps, CacheLatentsMatchesTheReferenceWithTheSameBitsAtEveryTokenCount) {
  for (const Case& c : kCases) {
    if (!has_kernels(backend(), c.shape)) continue;
    SCOPED_TRACE(name_of(c.shape) + ", query rank " + std::to_string(c.rank));
    const CacheProblem problem(c, backend().traits().activations);
    const auto run = [&](Range tokens) { return problem.run(backend(), tokens); };
    const Matrix got = simulated() ? run({0, 40}) : at_every_token_count(run);
    EXPECT_TRUE(same_bits(run({30, 31}), got.slice_rows({30, 31})));
    Comparison comparison;
    for (int t = 0; t < got.rows; ++t) problem.compare(got, t, comparison);
    EXPECT_TRUE(comparison.result());
  }
}

TEST_P(LatentRowOps, RotateHeadsMatchesTheReferenceWithTheSameBitsAtEveryTokenCount) {
  const DType type = backend().traits().activations;
  for (const Case& c : kCases) {
    const IndexShape& index = c.shape.index;
    if (index.heads == 0 || !has_kernels(backend(), c.shape)) continue;
    SCOPED_TRACE(name_of(c.shape));
    const Matrix heads = random_matrix(kMostTokens, index.heads * index.head_dim, type, 1);
    const HostRotary rotary(c.shape.rotary, c.index_pairing, kMostTokens, 2);
    const Matrix got = at_every_token_count([&](Range tokens) {
      const DeviceMatrix x(backend(), heads.slice_rows(tokens), type, c.padding);
      const DeviceRotary device_rotary(backend(), rotary, tokens);
      backend().run(RotateHeads{x.tensor(), index.head_dim, device_rotary.view()});
      return x.read();
    });
    Comparison comparison;
    for (int t = 0; t < got.rows; ++t) {
      for (int first = 0; first < got.columns; first += index.head_dim) {
        std::vector<Estimate> head = exactly(heads[t] + first, index.head_dim);
        rotary.turn(t, head);
        compare_rounded(got, t, first, head, type, comparison);
        for (int i = first + c.shape.rotary; i < first + index.head_dim; ++i) {
          comparison.add(t, i, got[t][i], heads[t][i], 0);
        }
      }
    }
    EXPECT_TRUE(comparison.result());
  }
}

}  // namespace
}  // namespace lockstep
