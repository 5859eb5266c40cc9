#pragma once

namespace lockstep {

// The kinds of code that a build embeds.
enum class GpuCode {
  kSm80,
  kSm90,   // adds tile copies and overlapping kernels; newer cards compile its PTX
  kSm90a,  // adds wgmma, and runs only on Hopper
};

struct GpuFacts {
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that one block may take
  int capability = 90;         // 10 * major + minor
  GpuCode code = GpuCode::kSm90a;
};

}  // namespace lockstep
