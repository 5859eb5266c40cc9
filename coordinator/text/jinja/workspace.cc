#include "coordinator/text/jinja/workspace.h"

#include <algorithm>

#include "base/check.h"
#include "base/range.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kBlockBytes = size_t{32} << 10;

thread_local Workspace* active = nullptr;

}  // namespace

void fail_with(fmt::string_view format, fmt::format_args args) {
  throw Abort{fmt::vformat(format, args)};
}

Workspace::Workspace(const Limits& limits) : limits_(limits) {
  LS_CHECK(active == nullptr);
  active = this;
}

Workspace::~Workspace() { active = nullptr; }

Workspace& Workspace::current() { return *active; }

void Workspace::spend(size_t steps) {
  if (steps > limits_.steps - steps_) fail("the work exceeds the limit of {} steps", limits_.steps);
  steps_ += steps;
}

void Workspace::charge(size_t bytes) {
  if (bytes > limits_.memory_bytes - bytes_) {
    fail("the values exceed the limit of {} bytes of memory", limits_.memory_bytes);
  }
  bytes_ += bytes;
}

void* Workspace::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), size_t{8});
  charge(bytes);
  if (bytes > kBlockBytes / 8) {
    return blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
  }
  if (bytes > free_bytes_) {
    free_ = blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(kBlockBytes)).get();
    free_bytes_ = kBlockBytes;
  }
  free_bytes_ -= bytes;
  return free_ + free_bytes_;
}

void Workspace::check_text_size(size_t bytes) const {
  if (bytes > limits_.text_bytes) {
    fail("the text exceeds the limit of {} bytes", limits_.text_bytes);
  }
}

Nesting::Nesting() {
  if (active->depth_ == active->limits_.depth) {
    fail("the nesting exceeds the limit of {} levels", active->limits_.depth);
  }
  active->spend(1);
  ++active->depth_;
}

Nesting::~Nesting() { --active->depth_; }

}  // namespace lockstep::jinja
