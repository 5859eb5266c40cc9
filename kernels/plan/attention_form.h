#pragma once

#include "base/dtype.h"

namespace lockstep {

// Prefill takes a plan's wide items, and decode its narrow ones.
enum class AttentionPhase { kPrefill, kDecode };

// All give the same bits.
enum class AttentionKernel {
  kPrefillWarpgroups,  // wgmma, with tile copies
  kPrefillWarps,       // mma.sync
  kDecode,             // mma.sync
};

// One instantiation of a kernel.
struct AttentionForm {
  AttentionKernel kernel = AttentionKernel::kDecode;
  int width = 0;  // narrower heads are padded to this with zeros
  DType cache = DType::kBF16;

  bool operator==(const AttentionForm&) const = default;
};

}  // namespace lockstep
