#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include "coordinator/text/jinja/limits.h"

namespace lockstep::jinja {

// Ends a parse or a rendering. Nearly every operation of the language can fail and none recovers,
// so failures are thrown here, and become values in template.cc.
struct Abort {
  std::string message;
  bool raised = false;  // by the template's own raise_exception
};

[[noreturn]] void fail_with(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  fail_with(format, fmt::make_format_args(args...));
}

// The memory and the budget of one parse or rendering, used by the thread that made it. Values
// point into it and are freed together, so neither a cycle nor a long chain of them matters.
class Workspace {
 public:
  explicit Workspace(const Limits& limits);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  static Workspace& current();

  void spend(size_t steps);
  // Counts memory that is held elsewhere.
  void charge(size_t bytes);
  void* allocate(size_t bytes);
  void check_text_size(size_t bytes) const;

  int line = 0;  // of the template, for errors; 0 before its first

 private:
  friend class Nesting;

  Limits limits_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  int depth_ = 0;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::byte* free_ = nullptr;
  size_t free_bytes_ = 0;
};

// One level of recursion, and one step. Every recursive function holds one.
class Nesting {
 public:
  Nesting();
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
};

inline void spend(size_t steps) { Workspace::current().spend(steps); }
inline void spend_scanning(size_t bytes) { spend(1 + bytes / 32); }

// Uninitialised storage in the workspace.
template <class T>
T* allocate(size_t count) {
  static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= 8);
  return static_cast<T*>(Workspace::current().allocate(count * sizeof(T)));
}

template <class T>
T* make(const T& value) {
  return new (allocate<T>(1)) T(value);
}

}  // namespace lockstep::jinja
