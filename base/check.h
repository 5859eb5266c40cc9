#pragma once

#include <cstdio>
#include <cstdlib>

namespace lockstep {

[[noreturn]] inline void check_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
  std::abort();
}

}  // namespace lockstep

// Guards an invariant in every build. No client input may be able to reach one.
#define LS_CHECK(...) \
  ((__VA_ARGS__) ? void() : ::lockstep::check_failed(#__VA_ARGS__, __FILE__, __LINE__))
