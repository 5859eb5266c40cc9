#include "tests/kernels/matrix/latent_parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kernels/random.h"

namespace lockstep {
namespace {

bool is_required(const LatentShape& shape) {
  const IndexShape& index = shape.index;
  const bool row =
      (shape.latent == 512 && shape.rotary == 64) || (shape.latent == 128 && shape.rotary == 32);
  return row && shape.plain % 16 == 0 && shape.value % 16 == 0 &&
         (index.heads == 0 ||
          (index.heads <= 64 && (index.head_dim == 64 || index.head_dim == 128)));
}

std::vector<uint32_t> garbage(int64_t count) {
  std::vector<uint32_t> words(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<uint32_t>(random_bits(1, i));
    words[i] = bits % 4 < 2 ? 0xffffffff : bits % 4 == 2 ? 0x7f7f7f7f : bits;
  }
  return words;
}

}  // namespace

std::string name_of(const LatentShape& shape) {
  return fmt::format("{} heads, row {} + {}, plain {}, value {}, index {} x {} for {}", shape.heads,
                     shape.latent, shape.rotary, shape.plain, shape.value, shape.index.heads,
                     shape.index.head_dim, shape.index.selected);
}

bool has_kernels(const Backend& backend, const LatentShape& shape) {
  if (backend.supports_latent(shape)) return true;
  EXPECT_FALSE(is_required(shape) || !backend.traits().asynchronous) << name_of(shape);
  return false;
}

OpScratch spoiled_scratch(Backend& backend, int64_t most_bytes) {
  using Words = DeviceArray<uint32_t>;
  const int64_t bytes = std::min(backend.traits().attention_partial_bytes, most_bytes);
  if (bytes == 0) return {};
  // It is large, so it is kept. The backends that need any are never destroyed either.
  static auto& kept = *new std::map<std::pair<Backend*, int64_t>, std::pair<Words, Words>>;
  const std::pair key{&backend, bytes};
  if (!kept.contains(key)) {
    const std::vector<uint32_t> words = garbage(ceil_div(bytes, sizeof(uint32_t)));
    kept.try_emplace(key, Words(backend, words), Words(backend, words));
  }
  const auto& [original, scratch] = kept.at(key);
  backend.copy(scratch.data(), original.data(), bytes);
  return {reinterpret_cast<std::byte*>(scratch.data()), bytes};
}

std::vector<Estimate> exactly(const float* values, int count) {
  std::vector<Estimate> estimates(count);
  for (int i = 0; i < count; ++i) estimates[i].value = values[i];
  return estimates;
}

Estimate dot_product(const float* a, const float* b, int count, int64_t b_step) {
  double sum = 0;
  double size = 0;
  for (int i = 0; i < count; ++i) {
    const double term = static_cast<double>(a[i]) * b[i * b_step];
    sum += term;
    size += std::abs(term);
  }
  return {sum, kDotError * size};
}

std::vector<Estimate> normalised(const float* x, int size, const float* weight, const float* bias) {
  // Of a norm in float32: its sum, a reciprocal square root and a few products.
  constexpr double kNormError = 0x1p-20;
  double mean = 0, magnitude = 0, squares = 0;
  for (int i = 0; i < size && bias; ++i) {
    mean += static_cast<double>(x[i]) / size;
    magnitude += std::abs(static_cast<double>(x[i])) / size;
  }
  for (int i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
  std::vector<Estimate> out(size);
  for (int i = 0; i < size; ++i) {
    const double factor = weight[i] / std::sqrt(squares / size + kNormEpsilon);
    const double value = (x[i] - mean) * factor;
    const double shift = bias ? bias[i] : 0;
    out[i] = {value + shift,
              kNormError * (std::abs(value) + magnitude * std::abs(factor) + std::abs(shift))};
  }
  return out;
}

void compare_rounded(const Matrix& got, int row, int column, std::span<const Estimate> expected,
                     DType type, Comparison& comparison) {
  for (const auto& [value, error] : expected) {
    comparison.add(row, column, got[row][column], value,
                   error + roundoff(type) * (std::abs(value) + error));
    ++column;
  }
}

void take_cached(Matrix cache, const std::vector<int32_t>& slots, Range columns, Matrix& rows) {
  for (int t = 0; t < rows.rows; ++t) {
    if (slots[t] < 0) continue;
    std::copy_n(cache[slots[t]], columns.size(), rows[t] + columns.begin);
    std::fill_n(cache[slots[t]], columns.size(), NAN);
  }
  EXPECT_TRUE(same_bits(cache, Matrix(cache.rows, cache.columns))) << "in an unused slot";
}

HostRotary::HostRotary(int size, Pairing pairing, int tokens, uint64_t seed)
    : pairing(pairing), rotations(random_matrix(101, size, DType::kF32, seed)) {
  for (int t = 0; t < tokens; ++t) {
    positions.push_back(rotations.rows - 1 - t * 7 % rotations.rows);
  }
}

void HostRotary::turn(int token, std::span<Estimate> x) const {
  const int pairs = rotations.columns / 2;
  const auto combine = [](Estimate a, double cosine, Estimate b, double sine) {
    const auto error = [](Estimate e) { return e.error + 0x1p-23 * std::abs(e.value); };
    return Estimate{a.value * cosine + b.value * sine,
                    error(a) * std::abs(cosine) + error(b) * std::abs(sine)};
  };
  for (int i = 0; i < pairs; ++i) {
    Estimate& first = x[pairing == Pairing::kHalves ? i : 2 * i];
    Estimate& second = x[pairing == Pairing::kHalves ? i + pairs : 2 * i + 1];
    const double cosine = rotations[positions[token]][i];
    const double sine = rotations[positions[token]][pairs + i];
    const Estimate turned = combine(first, cosine, second, -sine);
    second = combine(second, cosine, first, sine);
    first = turned;
  }
}

DeviceRotary::DeviceRotary(Backend& backend, const HostRotary& rotary, Range tokens)
    : rotations_(backend, rotary.rotations, DType::kF32),
      positions_(backend, std::vector(rotary.positions.begin() + tokens.begin,
                                      rotary.positions.begin() + tokens.end)),
      pairing_(rotary.pairing) {}

}  // namespace lockstep
