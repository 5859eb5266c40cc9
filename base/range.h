#pragma once

#include <cstdint>

namespace lockstep {

// The half-open interval [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr Range scaled(int64_t factor) const { return {begin * factor, end * factor}; }
  bool operator==(const Range&) const = default;
};

// Both take a non-negative value and a positive step.
template <class T, class U>
constexpr T ceil_div(T value, U step) {
  return static_cast<T>((value + step - 1) / step);
}

template <class T, class U>
constexpr T round_up(T value, U step) {
  return static_cast<T>(ceil_div(value, step) * step);
}

}  // namespace lockstep
