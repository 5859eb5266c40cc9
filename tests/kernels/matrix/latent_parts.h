#pragma once

#include <span>
#include <string>
#include <vector>

#include "tests/kernels/matrix/on_device.h"

// What the tests of all the ops in latent_ops.h share.

namespace lockstep {

// A GPU has kernels for these two geometries.
constexpr LatentShape real_latents(int heads, int plain = 128, int value = 128) {
  return {heads, 512, 64, plain, value};
}
constexpr LatentShape small_latents(int heads, int plain = 32, int value = 16) {
  return {heads, 128, 32, plain, value};
}

constexpr LatentShape with_index(LatentShape shape, IndexShape index) {
  shape.index = index;
  return shape;
}

std::string name_of(const LatentShape& shape);

// Fails the test if the backend refuses a geometry that every backend must have.
bool has_kernels(const Backend& backend, const LatentShape& shape);

// Scratch that holds NaN, huge numbers and random bits. It lasts until the next is asked for.
inline constexpr int64_t kWholeScratch = INT64_MAX;
OpScratch spoiled_scratch(Backend& backend, int64_t most_bytes = kWholeScratch);

// The error of a dot product in float32, as a share of the sum of its terms' magnitudes. Tensor
// cores truncate as they accumulate, so this is more than float32's roundoff.
inline constexpr double kDotError = 0x1p-18;

// An exact result, and how far from it float32 arithmetic may end before the result is rounded.
struct Estimate {
  double value = 0;
  double error = 0;
};

std::vector<Estimate> exactly(const float* values, int count);
Estimate dot_product(const float* a, const float* b, int count, int64_t b_step = 1);

inline constexpr float kNormEpsilon = 1e-2f;  // large enough to show

// With a `bias` it is a layer norm, and otherwise an RMS norm.
std::vector<Estimate> normalised(const float* x, int size, const float* weight,
                                 const float* bias = nullptr);

// Holds got[row] from `column` to one rounding of each estimate.
void compare_rounded(const Matrix& got, int row, int column, std::span<const Estimate> expected,
                     DType type, Comparison& comparison);

// Moves each token's row out of the cache, which is then all NaN unless more was written.
void take_cached(Matrix cache, const std::vector<int32_t>& slots, Range columns, Matrix& rows);

// A random table, in which any mix-up of angles shows, and a position in it for each token.
struct HostRotary {
  HostRotary(int size, Pairing pairing, int tokens, uint64_t seed);

  // Rotates the first elements of `x`.
  void turn(int token, std::span<Estimate> x) const;

  Pairing pairing;
  Matrix rotations;
  std::vector<int32_t> positions;
};

class DeviceRotary {
 public:
  DeviceRotary(Backend& backend, const HostRotary& rotary, Range tokens);

  Rotary view() const { return {rotations_.tensor(), positions_.data(), pairing_}; }

 private:
  DeviceMatrix rotations_;
  DeviceArray<int32_t> positions_;
  Pairing pairing_;
};

}  // namespace lockstep
