#include "tests/worker/engine/small_model.h"

#include <cmath>

#include "kernels/random.h"
#include "tests/support/results.h"

namespace lockstep {

ModelSpec small_spec() {
  ModelSpec spec{.model_type = "test",
                 .vocab_size = 1003,
                 .hidden_size = 192,
                 .intermediate_size = 320,
                 .heads = 14,
                 .kv_heads = 2,
                 .head_dim = 32,
                 .max_positions = 1536,
                 .norm_epsilon = 1e-6f,
                 .layers = {{.window = 0}, {.window = 70}, {.window = 0}},
                 .qkv_bias = true,
                 .output_bias = true,
                 .mlp_bias = true,
                 .qk_norm = true};
  for (int i = 0; i < spec.head_dim / 2; ++i) {
    spec.rope.inverse_frequencies.push_back(std::pow(0.6f, static_cast<float>(i)));
  }
  return spec;
}

ModelSpec softmax_experts_spec() {
  ModelSpec spec = small_spec();
  spec.intermediate_size = 0;
  spec.mlp_bias = false;
  spec.layers = {{.routed = true}, {.window = 70, .routed = true}};
  spec.experts = {.routing = {.experts = 7, .chosen = 2}, .intermediate_size = 128};
  return spec;
}

ModelSpec grouped_experts_spec() {
  ModelSpec spec = small_spec();
  spec.mlp_bias = false;
  spec.layers[1].routed = spec.layers[2].routed = true;
  spec.experts = {.routing = {.experts = 12,
                              .chosen = 3,
                              .scoring = Scoring::kSigmoid,
                              .scale = 2.5f,
                              .groups = 4,
                              .chosen_groups = 2},
                  .intermediate_size = 192,
                  .shared_intermediate_size = 128,
                  .correction_bias = true};
  return spec;
}

EngineOptions small_options() {
  return {.max_num_seqs = 48, .max_num_batched_tokens = 512, .kv_cache_memory_bytes = 32 << 20};
}

Request small_request(RequestId id, int prompt_tokens, int max_tokens) {
  Request request{.id = id,
                  .max_tokens = max_tokens,
                  .sampling = {.seed = id, .temperature = 0.9f, .top_k = 200, .top_p = 0.9f},
                  .logprobs = 3};
  for (int i = 0; i < prompt_tokens; ++i) {
    request.prompt.push_back(static_cast<TokenId>(random_bits(id, i) % 1003));
  }
  return request;
}

std::vector<Request> crowd(int size, int max_tokens) {
  std::vector<Request> requests;
  for (int i = 0; i < size; ++i) {
    requests.push_back(small_request(100 + i, 1 + i * 37 % 150, max_tokens + i % 9));
  }
  return requests;
}

std::vector<Request> greedy(std::vector<Request> requests) {
  for (Request& request : requests) {
    request.sampling.temperature = 0;
    request.logprobs.reset();
  }
  return requests;
}

int64_t tokens_to_compute(const std::vector<Request>& requests) {
  int64_t tokens = 0;
  for (const Request& request : requests) {
    tokens += std::ssize(request.prompt) + request.max_tokens - 1;
  }
  return tokens;
}

void Answer::add(const RequestUpdate& update) {
  prompt.insert(prompt.end(), update.prompt.begin(), update.prompt.end());
  output.insert(output.end(), update.output.begin(), update.output.end());
  cached_tokens = update.cached_tokens;
  finish = update.finish;
  error = update.error;
}

Result<std::unique_ptr<SmallEngine>> SmallEngine::start(const EngineOptions& options,
                                                        Backend& backend, const ModelSpec& spec) {
  LS_ASSIGN(LoadedModel model, load_model(spec, *dummy_weights(backend), options, backend));
  auto engine = std::make_unique<SmallEngine>(std::move(model), SingleRank(backend));
  SingleRank& alone = engine->communicator;
  LS_ASSIGN(engine->shard, ModelShard::start(engine->model, backend, {alone, alone, alone}));
  return engine;
}

Served serve(const EngineOptions& options, Backend& backend,
             const std::vector<std::vector<Request>>& waves, const ModelSpec& spec) {
  const auto engine = must(SmallEngine::start(options, backend, spec));
  ModelShard* const shard = engine->shard.get();
  Scheduler scheduler(shard->scheduler_options());
  Served served;
  for (const std::vector<Request>& wave : waves) {
    for (const Request& request : wave) must(scheduler.submit(request));
    while (const std::optional<StepPlan> plan = scheduler.next()) {
      StepShape shape;
      shape.add(*plan);
      shard->runner().launch(*plan, shape);
      for (const RequestUpdate& update :
           scheduler.commit(plan->id, must(shard->runner().finish()))) {
        served.answers[update.id].add(update);
      }
    }
  }
  served.stats = scheduler.stats();
  return served;
}

}  // namespace lockstep
