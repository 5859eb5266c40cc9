#include "base/dtype.h"

#include <cstddef>
#include <cstring>

namespace lockstep {
namespace {

template <class T>
T read_at(const void* values, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(values) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write_at(void* values, int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(values) + index * sizeof(T), &value, sizeof(T));
}

// Moving the fields into a float's places and rescaling handles subnormals too, and is several
// times faster than the compiler's software _Float16.
float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = uint32_t{bits & 0x7fffu} << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const float value = finite ? std::bit_cast<float>(magnitude) * 0x1p112f
                             : std::bit_cast<float>(magnitude | 0x7f800000u);
  return bits & 0x8000 ? -value : value;
}

float load(DType type, const void* values, int64_t index) {
  if (type == DType::kF32) return read_at<float>(values, index);
  const auto bits = read_at<uint16_t>(values, index);
  return type == DType::kBF16 ? bf16_to_float(bits) : f16_to_float(bits);
}

void store(DType type, void* values, int64_t index, float value) {
  switch (type) {
    case DType::kF32:
      return write_at(values, index, value);
    case DType::kBF16:
      return write_at(values, index, float_to_bf16(value));
    case DType::kF16:
      return write_at(values, index, static_cast<_Float16>(value));
  }
}

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(target, source, count * size_of(to));
    return;
  }
  for (int64_t i = 0; i < count; ++i) store(to, target, i, load(from, source, i));
}

}  // namespace lockstep
