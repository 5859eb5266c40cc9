#include "worker/schedule/prompt_trail.h"

#include <utility>

namespace lockstep {

// A key covers all the tokens before it, so the last one found counts, whatever was forgotten.
int PromptTrail::follow(std::span<const PageKey> keys) {
  int shared = 0;
  for (int i = 0; i < std::ssize(keys); ++i) {
    const uint32_t mark = static_cast<uint32_t>(keys[i].high) | 1;
    if (std::exchange(marks_[keys[i].low % kMarks], mark) == mark) shared = i + 1;
  }
  return shared;
}

}  // namespace lockstep
