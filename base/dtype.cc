#include "base/dtype.h"

#include <cstddef>
#include <cstring>

#include "base/blocks.h"
#include "base/check.h"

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

float load(DType type, const void* values, int64_t index) {
  switch (type) {
    case DType::kF32:
      return read_at<float>(values, index);
    case DType::kBF16:
      return bf16_to_float(read_at<uint16_t>(values, index));
    case DType::kF16:
      return f16_to_float(read_at<uint16_t>(values, index));
    case DType::kE4M3:
      return e4m3_to_float(read_at<uint8_t>(values, index));
    default:
      return blocked_value(type, static_cast<const uint8_t*>(values), index);
  }
}

void store(DType type, void* values, int64_t index, float value) {
  switch (type) {
    case DType::kBF16:
      return write_at(values, index, float_to_bf16(value));
    case DType::kF16:
      return write_at(values, index, float_to_f16(value));
    case DType::kE4M3:
      return write_at(values, index, float_to_e4m3(value));
    default:
      return write_at(values, index, value);
  }
}

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(target, source, bytes_of(to, count));
    return;
  }
  LS_CHECK(!is_blocked(to));
  for (int64_t i = 0; i < count; ++i) store(to, target, i, load(from, source, i));
}

}  // namespace lockstep
