#pragma once

#include <map>
#include <vector>

#include "worker/comm/single_rank.h"
#include "worker/engine/model_shard.h"

namespace lockstep {

// 14 heads on 2 KV heads, sizes that divide by little, every optional weight, and two cache groups.
ModelSpec small_spec();

// Every layer has 7 experts, of which softmax picks 2.
ModelSpec softmax_experts_spec();

// After a dense layer: sigmoid scores with a bias pick 3 of 12 experts from 2 of 4 groups, beside a
// shared expert.
ModelSpec grouped_experts_spec();

EngineOptions small_options();

// Seeded sampling with logprobs, from a prompt that depends on `id`.
Request small_request(RequestId id, int prompt_tokens, int max_tokens);

// Requests of many lengths, with ids from 100.
std::vector<Request> crowd(int size, int max_tokens);

// The same requests, with greedy draws and no logprobs.
std::vector<Request> greedy(std::vector<Request> requests);

// How many tokens pass through the model, if none is cached or computed again.
int64_t tokens_to_compute(const std::vector<Request>& requests);

struct Answer {
  std::vector<ScoredToken> prompt, output;
  int cached_tokens = 0;
  std::optional<Finish> finish;
  std::optional<Error> error;

  void add(const RequestUpdate& update);
  bool operator==(const Answer&) const = default;
};

struct Served {
  std::map<RequestId, Answer> answers;
  EngineStats stats;
};

// One rank on dummy weights.
struct SmallEngine {
  static Result<std::unique_ptr<SmallEngine>> start(const EngineOptions& options, Backend& backend,
                                                    const ModelSpec& spec = small_spec());

  LoadedModel model;
  SingleRank communicator;
  std::unique_ptr<ModelShard> shard;
};

// Runs each wave of requests to its end, one step at a time.
Served serve(const EngineOptions& options, Backend& backend,
             const std::vector<std::vector<Request>>& waves, const ModelSpec& spec = small_spec());

}  // namespace lockstep
