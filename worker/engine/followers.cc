#include "worker/engine/followers.h"

#include <algorithm>

#include "worker/engine/rank_messages.h"

namespace lockstep {
namespace {

// From rank 0 it asks for the oldest step to be retired, and from the others it says that it was.
// Nothing else is encoded as this.
constexpr std::string_view kRetire;

// Every rank of a group draws the same tokens, and the first speaks for it.
bool returns_result(int rank, int group_ranks) { return rank % group_ranks == 0; }

}  // namespace

Followers::Followers(Mesh* mesh, int attention_groups)
    : mesh_(mesh),
      ranks_(mesh ? mesh->shard().ranks : 1),
      group_ranks_(ranks_ / attention_groups) {}

Status Followers::launch(const ReplicaStep& step) {
  std::string order;
  for (int rank = 1; rank < ranks_; ++rank) {
    if (rank == 1 || rank % group_ranks_ == 0) {
      order = encode(step.plans[rank / group_ranks_], step.shape);
    }
    LS_TRY(mesh_->send(rank, order));
  }
  return {};
}

Status Followers::send_masks(int group, const std::vector<uint32_t>& masks) {
  const int first = std::max(1, group * group_ranks_);
  const int end = (group + 1) * group_ranks_;
  if (first == end) return {};
  const std::string message = encode(masks);
  for (int rank = first; rank < end; ++rank) LS_TRY(mesh_->send(rank, message));
  return {};
}

Status Followers::ask_to_retire() {
  for (int rank = 1; rank < ranks_; ++rank) LS_TRY(mesh_->send(rank, kRetire));
  return {};
}

Status Followers::await_retired(std::span<StepResult> results) {
  for (int rank = 1; rank < ranks_; ++rank) {
    LS_ASSIGN(const std::string answer, mesh_->receive(rank));
    if (!returns_result(rank, group_ranks_)) continue;
    LS_ASSIGN(results[rank / group_ranks_], decode_result(answer));
  }
  return {};
}

Status follow(StepRunner& runner, Mesh& mesh, int attention_groups,
              std::atomic<int64_t>& progress) {
  const bool speaks = returns_result(mesh.shard().rank, mesh.shard().ranks / attention_groups);
  while (true) {
    LS_ASSIGN(const std::string message, mesh.receive(0));
    if (message == kRetire) {
      LS_ASSIGN(const StepResult result, runner.finish());
      ++progress;
      LS_TRY(speaks ? mesh.send(0, encode(result)) : mesh.send(0, kRetire));
    } else if (runner.awaits_masks()) {
      LS_ASSIGN(const std::vector<uint32_t> masks, decode_masks(message));
      runner.draw(masks);
    } else {
      LS_ASSIGN(const StepOrder order, decode_order(message));
      ++progress;
      runner.launch(order.plan, order.shape);
    }
  }
}

}  // namespace lockstep
