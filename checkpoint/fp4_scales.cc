#include "checkpoint/fp4_scales.h"

#include <fmt/format.h>

#include "base/check.h"

namespace lockstep {
namespace {

constexpr BlockFormat kFormat = format_of(DType::kMXFP4);
constexpr int kCodeBytes = kFormat.values / 2;

// A stored byte has two neighbours, and byte i of a block has values i and i + 16. In both, the
// earlier value has the low bits.
void regroup(const std::byte* pairs, std::byte* codes) {
  constexpr std::byte kLow{0x0f};
  for (int i = 0; i < kCodeBytes; i += 2) {
    const std::byte early = pairs[i / 2];
    const std::byte late = pairs[(kCodeBytes + i) / 2];
    codes[i] = (early & kLow) | (late << 4);
    codes[i + 1] = (early >> 4) | (late & ~kLow);
  }
}

TensorSpec with_columns_divided(TensorSpec tensor, int divisor) {
  tensor.shape.back() /= divisor;
  return tensor;
}

}  // namespace

Result<Fp4Scales> Fp4Scales::take(StoredTensors& stored, const TensorSpec& wanted,
                                  std::string_view described_by) {
  StoredTensor& matrix = stored.at(wanted.name);
  if (wanted.shape.back() % kFormat.values != 0) {
    return matrix.refuse(
        fmt::format("is I8, and so FP4, but rows of {} values are not whole blocks of {}",
                    wanted.shape.back(), kFormat.values));
  }
  const std::string reason = fmt::format("I8 holds pairs of FP4 values, so {}", described_by);
  LS_TRY(check_shape(matrix, with_columns_divided(wanted, 2), reason));
  auto entry = stored.extract(wanted.name + "_scale_inv");
  if (entry.empty()) return matrix.refuse("is FP4, but has no tensor of scales");
  Fp4Scales taken;
  taken.scales_ = std::move(entry.mapped());
  if (taken.scales_.stored_as != StoredAs::kExponents) {
    return taken.scales_.refuse("scales FP4 values, so it must be F8_E8M0");
  }
  LS_TRY(check_shape(taken.scales_, with_columns_divided(wanted, kFormat.values), described_by));
  matrix.dtype = DType::kMXFP4;
  matrix.shape = wanted.shape;
  return taken;
}

Status Fp4Scales::read_rows(const StoredTensor& matrix, Range rows,
                            std::span<std::byte> out) const {
  std::vector<std::byte> scales(rows.size() * scales_.row_bytes());
  std::vector<std::byte> pairs(scales.size() * kCodeBytes);
  LS_CHECK(scales.size() + pairs.size() == out.size());
  LS_TRY(scales_.read_rows(rows, scales));
  LS_TRY(matrix.read_rows(rows, pairs));
  for (size_t block = 0; block < scales.size(); ++block) {
    std::byte* const target = &out[block * kFormat.bytes()];
    target[0] = scales[block];
    regroup(&pairs[block * kCodeBytes], target + kFormat.header_bytes);
  }
  return {};
}

}  // namespace lockstep
