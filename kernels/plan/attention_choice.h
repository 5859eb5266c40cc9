#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "kernels/plan/attention_form.h"
#include "kernels/plan/attention_plan.h"
#include "kernels/plan/gpu_facts.h"

namespace lockstep {

// Such as "prefill-wgmma/128/bf16".
std::string name_of(const AttentionForm& form);

// Everything that choose_attention() can return.
std::vector<AttentionForm> attention_forms();

// Refuses, by name, a geometry or a cache type that has no kernel.
Result<AttentionForm> choose_attention(const AttentionShape& shape, DType cache,
                                       AttentionPhase phase, const GpuFacts& gpu);

}  // namespace lockstep
