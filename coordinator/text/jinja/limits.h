#pragma once

#include <cstddef>

namespace lockstep::jinja {

// What one rendering may use.
struct Limits {
  // A step is one expression, statement or element visited, or a few bytes scanned.
  size_t steps = 100'000'000;
  size_t memory_bytes = size_t{512} << 20;  // every value made counts until the end
  size_t text_bytes = size_t{64} << 20;     // the output, and any other string
  int depth = 512;                          // expressions, statements, calls and values together
};

}  // namespace lockstep::jinja
