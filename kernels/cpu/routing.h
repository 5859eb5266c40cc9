#pragma once

#include "kernels/expert_ops.h"

namespace lockstep::cpu {

// The most rows in an ExpertTile. Enough to make reading a weight cheap, and a multiple of the
// tokens that every matmul kernel takes at a time.
inline constexpr int kExpertTileRows = 96;

void choose_row(const ChooseExperts& op, int row);
void group_choices(const GroupChoices& op);

inline ExpertOrder order_of(const ExpertBatch& batch) {
  return {batch.order, batch.choices.count()};
}

}  // namespace lockstep::cpu
