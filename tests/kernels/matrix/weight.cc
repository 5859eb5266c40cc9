#include "tests/kernels/matrix/weight.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/quantize.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

template <class T>
void keep_and_set(uint8_t* field, T kept, T set) {
  T bits;
  std::memcpy(&bits, field, sizeof bits);
  bits = (bits & kept) | set;
  std::memcpy(field, &bits, sizeof bits);
}

// Keeps 2 bits of the exponent, or all but those that would make a value overflow.
void limit_f16(uint8_t* field, Scales scales) {
  if (scales == Scales::kAlike) return keep_and_set<uint16_t>(field, 0x8fff, 0x1000);
  if ((field[1] & 0x7c) == 0x7c) field[1] &= 0x83;
}

void make_finite(DType type, uint8_t* block, Scales scales) {
  if (type == DType::kFP8) {
    keep_and_set<uint32_t>(block, scales == Scales::kAlike ? 0x81ffffff : 0x8fffffff,
                           scales == Scales::kAlike ? 0x3a000000 : 0x30000000);
    for (int i = format_of(type).header_bytes; i < format_of(type).bytes(); ++i) {
      if ((block[i] & 0x7f) == 0x7f) block[i] &= 0x80;
    }
    return;
  }
  if (type == DType::kMXFP4) {
    block[0] = scales == Scales::kAlike ? 121 + block[0] % 4 : block[0] % 240;
    return;
  }
  uint8_t* const scale =
      block + header_offset(type, type == DType::kQ6_K || type == DType::kQ2_K ? 16 : 0);
  limit_f16(scale, scales);
  if (zero_code(type) == 0 && type != DType::kIQ2_XXS) limit_f16(scale + 2, scales);
}

Tensor shape_in(const Backend& backend, const HostWeight& weight) {
  const int tile = is_blocked(weight.type) ? backend.traits().block_tile.columns : 1;
  const int stride = round_up(weight.columns, std::lcm(tile, format_of(weight.type).values));
  return {nullptr, weight.type, weight.rows, weight.columns, stride};
}

std::vector<uint8_t> first_bytes(const Backend& backend, const HostWeight& weight) {
  if (!is_blocked(weight.type)) return weight.bytes;
  const int rows = round_up(weight.rows, backend.traits().block_tile.rows);
  return std::vector<uint8_t>(rows * shape_in(backend, weight).row_bytes(), 0xff);
}

Matrix rounded_by_token(Matrix x) {
  for (int t = 0; t < x.rows; ++t) {
    const float scale = quantizer::span_of(x[t], x.columns).magnitude() / kLargestE4M3;
    for (int k = 0; k < x.columns && scale > 0; ++k) {
      x[t][k] = e4m3_to_float(float_to_e4m3(x[t][k] / scale)) * scale;
    }
  }
  return x;
}

// Hopper adds 32 e4m3 products and the sum so far in one step. It aligns them to the largest and
// cuts each, and the result, 13 bits below that one's leading bit. A block's sum starts from zero.
double fp8_accumulation_error(const float* x, const float* weight, int inputs) {
  constexpr int kStep = 32;
  double error = 0;
  double sum = 0;
  for (int start = 0; start < inputs; start += kStep) {
    if (start % format_of(DType::kFP8).values == 0) sum = 0;
    double largest = std::abs(sum);
    for (int k = start; k < std::min(start + kStep, inputs); ++k) {
      const double term = static_cast<double>(x[k]) * weight[k];
      largest = std::max(largest, std::abs(term));
      sum += term;
    }
    error += 0x1p-13 * ((kStep + 1) * largest + std::abs(sum));
  }
  return error;
}

}  // namespace

HostWeight::HostWeight(DType type, int rows, int columns)
    : type(type), rows(rows), columns(columns), bytes(rows * row_bytes()) {}

HostWeight::HostWeight(DType type, const Matrix& values)
    : HostWeight(type, values.rows, values.columns) {
  if (!is_blocked(type)) {
    convert(DType::kF32, values[0], type, bytes.data(), std::ssize(values.values));
    return;
  }
  const int size = format_of(type).values;
  for (int r = 0; r < rows; ++r) {
    for (int start = 0; start < columns; start += size) {
      float padded[kLargestBlockValues] = {};
      std::copy_n(values[r] + start, std::min(size, columns - start), padded);
      quantize_block(type, padded, (*this)[r] + bytes_of(type, start));
    }
  }
}

Matrix HostWeight::values(DType held) const {
  Matrix matrix(rows, columns);
  for (int r = 0; r < rows; ++r) convert(type, (*this)[r], DType::kF32, matrix[r], columns);
  for (float& value : matrix.values) value = rounded(held, value);
  return matrix;
}

HostWeight random_weight(DType type, int rows, int columns, uint64_t seed, Scales scales) {
  if (!is_blocked(type)) return {type, random_matrix(rows, columns, type, seed)};
  HostWeight weight(type, rows, columns);
  const uint64_t key = random_bits(seed, 0);
  for (size_t i = 0; i < weight.bytes.size(); ++i) {
    weight.bytes[i] = static_cast<uint8_t>(random_bits(key, i));
  }
  for (size_t i = 0; i < weight.bytes.size(); i += format_of(type).bytes()) {
    make_finite(type, &weight.bytes[i], scales);
  }
  return weight;
}

DeviceWeight::DeviceWeight(Backend& backend, const HostWeight& weight)
    : tensor_(shape_in(backend, weight)), bytes_(backend, first_bytes(backend, weight)) {
  tensor_.data = reinterpret_cast<std::byte*>(bytes_.data());
  if (!is_blocked(weight.type)) return;
  const DeviceArray<uint8_t> staged(backend, weight.bytes);
  const ConstTensor blocks{reinterpret_cast<std::byte*>(staged.data()), weight.type, weight.rows,
                           weight.columns, weight.columns};
  for (int end = weight.rows, size = 1; end > 0; end -= size, size = 3 * size + 2) {
    const int first = std::max(end - size, 0);
    backend.run(StoreBlocks{blocks.slice_rows({first, end}), tensor_, first});
  }
  must(backend.finish());
}

bool rounds_tokens(const Backend& backend, DType weight) {
  return weight == DType::kFP8 && backend.device().family == "sm_90";
}

testing::AssertionResult matches_sums(
    const Matrix& x, const Matrix& weights, const Matrix& got, int step,
    const std::function<double(int, int, double, double)>& allowed) {
  Comparison comparison;
  for (int t = 0; t < got.rows; ++t) {
    for (int o = t % step; o < got.columns; o += step) {
      double sum = 0;
      double size = 0;
      for (int k = 0; k < x.columns; ++k) {
        const double term = static_cast<double>(x[t][k]) * weights[o][k];
        sum += term;
        size += std::abs(term);
      }
      // Tensor cores truncate as they accumulate, so the sum gets more than float32's roundoff.
      comparison.add(t, o, got[t][o], sum, allowed(t, o, sum, 0x1p-18 * size));
    }
  }
  return comparison.result();
}

testing::AssertionResult matches_product(const Backend& backend, const Matrix& x,
                                         const HostWeight& weight, const Matrix& got, DType out,
                                         MatmulRole role) {
  const bool fp8 = role != MatmulRole::kRouter && rounds_tokens(backend, weight.type);
  const Matrix inputs = fp8 ? rounded_by_token(x) : x;
  const Matrix weights = weight.values(fp8 ? DType::kF32 : backend.traits().activations);
  const int step = int64_t{x.rows} * weight.rows * x.columns > 10'000'000 ? 13 : 1;
  return matches_sums(inputs, weights, got, step, [&](int t, int o, double sum, double error) {
    if (fp8) error += fp8_accumulation_error(inputs[t], weights[o], x.columns);
    return error + roundoff(out) * (std::abs(sum) + error);
  });
}

}  // namespace lockstep
