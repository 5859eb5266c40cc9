#pragma once

namespace lockstep {

// The geometry of attention over chosen key blocks, on one rank. Block b holds positions [b *
// block, (b + 1) * block).
struct KeyBlockShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int index_dim = 0;
  int block = 0;
  int selected = 0;  // blocks in a full list
  int local = 0;     // at most `selected`

  bool operator==(const KeyBlockShape&) const = default;
};

}  // namespace lockstep
