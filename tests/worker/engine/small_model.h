#pragma once

#include <map>
#include <vector>

#include "worker/comm/single_rank.h"
#include "worker/engine/model_shard.h"

namespace lockstep {

// 14 heads on 2 KV heads, sizes that divide by little, every optional weight, and two cache groups.
ModelSpec small_spec();

EngineOptions small_options();

// Seeded sampling with logprobs, from a prompt that depends on `id`.
Request small_request(RequestId id, int prompt_tokens, int max_tokens);

// Requests of many lengths, with ids from 100.
std::vector<Request> crowd(int size, int max_tokens);

struct Answer {
  std::vector<ScoredToken> prompt, output;
  int cached_tokens = 0;

  void add(const RequestUpdate& update);
};

struct Served {
  std::map<RequestId, Answer> answers;
  EngineStats stats;
};

// One rank on dummy weights.
struct SmallEngine {
  static Result<std::unique_ptr<SmallEngine>> start(const EngineOptions& options, Backend& backend);

  LoadedModel model;
  SingleRank communicator;
  std::unique_ptr<ModelShard> shard;
};

// Runs each wave of requests to its end, one step at a time.
Served serve(const EngineOptions& options, Backend& backend,
             const std::vector<std::vector<Request>>& waves);

}  // namespace lockstep
