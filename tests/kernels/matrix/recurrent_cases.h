#pragma once

#include <span>
#include <vector>

#include "tests/kernels/matrix/recurrent_problem.h"

namespace lockstep {

// The case table of both ops in recurrent_ops.h.
std::span<const RecurrentCase> recurrent_cases();

// The table's first rows, which have one for each kernel of a scan.
std::span<const RecurrentCase> one_case_per_kernel();

// Runs of one token, and of under, just and over a whole number of chunks, from every start.
std::vector<RunOutline> ragged_runs(RecurrentOp op, int chunk);

// float32, and the backend's own if that is another.
std::vector<DType> recurrent_types(const Backend& backend);

// Two heads in one group.
constexpr RecurrentShape two_heads(int head_dim, int state, int rank, int angles, int chunk) {
  return {2, 0, 2, 1, head_dim, state, rank, angles, chunk};
}

// `heads` of a layer that has `groups`, each of `group_heads`.
constexpr RecurrentShape grouped(RecurrentShape shape, Range heads, int group_heads, int groups) {
  shape.heads = static_cast<int>(heads.size());
  shape.first_head = static_cast<int>(heads.begin);
  shape.group_heads = group_heads;
  shape.groups = groups;
  return shape;
}

}  // namespace lockstep
