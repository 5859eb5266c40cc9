#pragma once

#include <cstdint>

#include "kernels/plan/recurrent_shape.h"

// The sizes that ScanChunks's kernels and their planner share. A row is one rank of one token.

namespace lockstep {

inline constexpr int kScanTileRows = 64;    // what a block of a tensor-core kernel holds at once
inline constexpr int kScanSlab = 64;        // columns of a head or of a state
inline constexpr int kScanTileWidth = 128;  // the largest head and state that those kernels take
inline constexpr int kMaxScanWidth = 256;   // and that the generic ones take
inline constexpr int kMaxScanChunk = 256;
inline constexpr int kMaxScanRank = 8;

// Zeros fill a shape up to these sizes in scratch.
struct PaddedScanShape {
  int head_dim = 0;
  int state = 0;
  int angles = 0;

  explicit constexpr PaddedScanShape(const RecurrentShape& shape)
      : head_dim(round_up(shape.head_dim, kScanSlab)),
        state(round_up(shape.state, kScanSlab)),
        angles(round_up(shape.angles, 4)) {}

  // For each rank of a head.
  constexpr int weight_floats() const { return 2 * state + 3 * head_dim; }
  constexpr int link_floats() const { return state + head_dim; }
};

// Where each array of kernels/cuda/scan_job.h begins in scratch, in bytes.
struct ScanScratchLayout {
  // For all heads.
  int64_t places = 0, mixing = 0, rates = 0;
  // For the heads of one pass.
  int64_t weights = 0, gates = 0, turns = 0, start_angles = 0, links = 0, states = 0;
  int64_t bytes = 0;
};

ScanScratchLayout lay_out_scan(const RecurrentShape& shape, ScanPath path, int chunks, int heads);

// The heads go in as few equal passes as the scratch allows. 0 if not even one head fits.
int scan_heads_at_once(const RecurrentShape& shape, ScanPath path, int chunks,
                       int64_t scratch_bytes);

}  // namespace lockstep
