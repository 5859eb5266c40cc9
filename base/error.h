#pragma once

#include <fmt/core.h>

#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace lockstep {

// Each code maps to one HTTP status and one gRPC status.
enum class ErrorCode {
  kInvalid,      // the input is wrong, or asks for something that we do not implement
  kNotFound,     // a file, model or route does not exist
  kDenied,       // credentials are missing or wrong
  kExhausted,    // a queue or memory is full
  kUnavailable,  // the same call may work later
  kInternal,     // the device or the system failed
};

struct Error {
  ErrorCode code = ErrorCode::kInternal;
  std::string message;

  bool operator==(const Error&) const = default;
};

// Expected failures are values. Bugs abort: see check.h.
template <class T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;
using Failure = tl::unexpected<Error>;

template <ErrorCode kCode>
struct FailureMaker {
  template <class... Args>
  Failure operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return Failure(Error{kCode, fmt::format(format, std::forward<Args>(args)...)});
  }
};

inline constexpr FailureMaker<ErrorCode::kInvalid> invalid;
inline constexpr FailureMaker<ErrorCode::kNotFound> not_found;
inline constexpr FailureMaker<ErrorCode::kDenied> denied;
inline constexpr FailureMaker<ErrorCode::kExhausted> exhausted;
inline constexpr FailureMaker<ErrorCode::kUnavailable> unavailable;
inline constexpr FailureMaker<ErrorCode::kInternal> internal_error;

// The same failure, its message led by where it happened.
inline Failure within(std::string_view context, const Error& error) {
  return Failure(Error{error.code, fmt::format("{}: {}", context, error.message)});
}

}  // namespace lockstep

// Returns the failure of a Status or Result to the caller.
#define LS_TRY(...)                                   \
  do {                                                \
    if (auto&& ls_tried = (__VA_ARGS__); !ls_tried) { \
      return ::lockstep::Failure(ls_tried.error());   \
    }                                                 \
  } while (false)

// LS_ASSIGN(auto text, read_file(path)): takes a Result's value, or returns its failure.
#define LS_ASSIGN(target, ...) LS_ASSIGN_VIA(LS_JOIN(ls_result_, __COUNTER__), target, __VA_ARGS__)
#define LS_ASSIGN_VIA(result, target, ...)                            \
  auto result = (__VA_ARGS__);                                        \
  if (!result) return ::lockstep::Failure(std::move(result.error())); \
  target = std::move(*result)
#define LS_JOIN(a, b) LS_JOIN_EXPANDED(a, b)
#define LS_JOIN_EXPANDED(a, b) a##b
