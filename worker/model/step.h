#pragma once

#include <cstdint>
#include <vector>

#include "kernels/latent_ops.h"
#include "kernels/ops.h"
#include "kernels/pooled_ops.h"
#include "kernels/recurrent_ops.h"

namespace lockstep {

// Where one step's tokens live in one cache group.
struct StepGroup {
  const int32_t* slots = nullptr;  // [tokens]

  // Where it is planned.
  int32_t* plan = nullptr;
  AttentionLaunch launch;
  float* partials = nullptr;

  // Where it is listed. With a window, `pages` has no tables.
  TokenPages pages;
  WindowPages window;
  OpScratch scratch;
};

// How one step's tokens pass through a recurrent layer. A sequence that has both a prompt's tokens
// and later ones has a run in each list, and the first list goes first.
struct StepRuns {
  const StateRun* scanned = nullptr;
  int scanned_count = 0;
  int chunks = 0;
  const StateRun* stepped = nullptr;
  int stepped_count = 0;
};

// A step plan as the device sees it. Every pointer is into device memory.
struct Step {
  int tokens = 0;
  const TokenId* ids = nullptr;
  const TokenId* fed = nullptr;
  const int32_t* positions = nullptr;
  std::vector<StepGroup> groups;  // a padding token has a negative slot in each
  StepRuns runs;

  // `tokens` of every attention group of the replica. They take each step together.
  std::vector<int> replica_tokens;
  // Every rank is recording the step for a graph, so none may wait for its device.
  bool recorded = false;

  int draws = 0;
  bool plain_greedy = false;           // every draw is greedy, and none is scored or forced
  const int32_t* draw_rows = nullptr;  // the token that each draw follows
  const Draw* draw_rules = nullptr;

  // For a model with a predictor.
  const TokenId* next_ids = nullptr;  // [tokens], as in Embed, but fed from this step's own draws
  const Draw* proposal_rules = nullptr;  // [draws]: a position on, and neither forced nor scored
};

}  // namespace lockstep
