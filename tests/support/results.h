#pragma once

#include <gmock/gmock.h>

#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace lockstep {

// The value of a result that must be good. A failure ends the test with its message.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// EXPECT_THAT(error_of(result), HasSubstr("..."))
template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(it succeeded)" : result.error().message;
}

}  // namespace lockstep
