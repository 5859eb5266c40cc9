#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "worker/comm/communicator.h"

namespace lockstep {

using Bytes = std::vector<std::byte>;

Bytes noise(uint64_t seed, int64_t bytes);

// One rank's part in an exchange: a block of memory, with unused margins, before and after it.
struct Scene {
  Bytes before;
  Bytes after;
  std::function<void(Communicator&, std::byte* block)> run;
};

struct Shape {
  DType dtype = DType::kF32;
  int rows = 0;
  int columns = 0;
  int gap = 0;     // elements between rows
  int offset = 0;  // elements before the first
};

struct Parcel {
  int from = 0;
  int to = 0;
  int64_t bytes = 0;
};

// Rank r holds the next widths[r] columns.
Scene gather_scene(Shard self, uint64_t seed, Shape shape, const std::vector<int>& widths);
// Whole numbers sum exactly in any order. Others are expected in rank order, rounded once.
Scene reduce_scene(Shard self, uint64_t seed, Shape shape, bool whole_numbers = true);
// Buffers start on multiples of `alignment`, and otherwise anywhere.
Scene parcel_scene(Shard self, uint64_t seed, const std::vector<Parcel>& parcels, int alignment);
Scene all_to_all_scene(Shard self, uint64_t seed, const std::function<int(int, int)>& bytes);

}  // namespace lockstep
