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

void Answer::add(const RequestUpdate& update) {
  prompt.insert(prompt.end(), update.prompt.begin(), update.prompt.end());
  output.insert(output.end(), update.output.begin(), update.output.end());
  cached_tokens = update.cached_tokens;
}

Result<std::unique_ptr<SmallEngine>> SmallEngine::start(const EngineOptions& options,
                                                        Backend& backend) {
  LS_ASSIGN(LoadedModel model, load_model(small_spec(), *dummy_weights(backend), options, backend));
  auto engine = std::make_unique<SmallEngine>(std::move(model), SingleRank(backend));
  LS_ASSIGN(engine->shard, ModelShard::start(engine->model, backend, engine->communicator));
  return engine;
}

Served serve(const EngineOptions& options, Backend& backend,
             const std::vector<std::vector<Request>>& waves) {
  const auto engine = must(SmallEngine::start(options, backend));
  ModelShard* const shard = engine->shard.get();
  Scheduler scheduler(shard->scheduler_options());
  Served served;
  for (const std::vector<Request>& wave : waves) {
    for (const Request& request : wave) must(scheduler.submit(request));
    while (const std::optional<StepPlan> plan = scheduler.next()) {
      shard->runner().launch(*plan);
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
