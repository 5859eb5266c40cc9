#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/schedule/page_key.h"

namespace lockstep {

// Remembers where recent prompts went, in a table of fixed size. It may forget a key, and very
// rarely imagines one; either only moves a snapshot.
class PromptTrail {
 public:
  // Notes a prompt's keys, and returns how far along them an earlier prompt went.
  int follow(std::span<const PageKey> keys);

 private:
  static constexpr size_t kMarks = size_t{1} << 18;

  std::vector<uint32_t> marks_ = std::vector<uint32_t>(kMarks);  // 0 where there is none
};

}  // namespace lockstep
