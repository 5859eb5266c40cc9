#pragma once

#include <cstdint>
#include <vector>

#include "worker/model/caches.h"

namespace lockstep {

// How much of its caches a rank must read for a sequence in a step.
class CacheReads {
 public:
  CacheReads(const ModelSpec& spec, const CacheLayout& layout, DType dtype);

  // Each row that any of the tokens from `position` attends to, once. Their selections are taken to
  // differ. A recurrent state is read once, unless it is the empty one.
  int64_t bytes(int position, int64_t tokens) const;

 private:
  // Caches that are read alike.
  struct Kind {
    int window = 0;
    int rate = 1;      // positions for each row
    int selected = 0;  // the most rows that a token reads; 0: all
    int64_t row_bytes = 0;
  };

  std::vector<Kind> kinds_;
  int64_t state_bytes_;
};

}  // namespace lockstep
