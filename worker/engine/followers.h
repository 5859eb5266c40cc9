#pragma once

#include <atomic>
#include <span>

#include "worker/comm/mesh.h"
#include "worker/engine/step_runner.h"

// Both ends of what rank 0 and the other ranks say to each other about steps.

namespace lockstep {

// Rank 0's end.
class Followers {
 public:
  // `mesh` is null in a replica of one.
  Followers(Mesh* mesh, int attention_groups);

  // Each rank gets its own group's plan, and the step's shape.
  Status launch(const ReplicaStep& step);

  // Each rank of the group gets the masks for which its newest step waits.
  Status send_masks(int group, const std::vector<uint32_t>& masks);

  // Asks every rank to finish its oldest step.
  Status ask_to_retire();

  // Waits until each has, in good health. Fills in the results of every group but the first.
  Status await_retired(std::span<StepResult> results);

 private:
  Mesh* mesh_;
  int ranks_;
  int group_ranks_;
};

// The loop of every other rank: runs what rank 0 sends, until the mesh is aborted or something
// fails. `progress` is as in Rank.
Status follow(StepRunner& runner, Mesh& mesh, int attention_groups, std::atomic<int64_t>& progress);

}  // namespace lockstep
