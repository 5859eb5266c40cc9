// Usage: predictor_probe MODEL DEVICE STEP_TOKENS
//
// Shows tests/e2e what a checkpoint's multi-token-prediction layer guesses, under the production
// scheduler. Each line of standard input is a request, served alone: its answer's length, its
// temperature and its prompt's ids. Each gets a line of JSON:
//
//   tokens     the answer
//   proposals  for each of those, the guess at the token after it
//   noise      the sampler's, for every id, at the position of each token and of one more
//   cached, drafted, accepted

#include <fmt/ranges.h>

#include <iostream>
#include <map>
#include <sstream>

#include "checkpoint/config.h"
#include "kernels/sampling_rule.h"
#include "tests/support/results.h"
#include "worker/comm/single_rank.h"
#include "worker/engine/model_shard.h"
#include "worker/engine/open_device.h"

namespace lockstep {
namespace {

LoadedModel load(const std::filesystem::path& folder, const EngineOptions& options,
                 Backend& backend) {
  ModelSpec spec = must(with_speculation(must(read_model_spec(folder)), options.speculation));
  auto checkpoint = must(open_checkpoint(folder, spec));
  spec = with_stored_types(std::move(spec), *checkpoint);
  const auto source = must(checkpoint_weights(backend, std::move(checkpoint)));
  return must(load_model(spec, *source, options, backend));
}

Request parse_request(const std::string& line, RequestId id) {
  Request request{.id = id, .sampling = {.seed = id}};
  std::istringstream words(line);
  words >> request.max_tokens >> request.sampling.temperature;
  for (TokenId token = 0; words >> token;) request.prompt.push_back(token);
  return request;
}

std::string noise_at(const Sampling& sampling, int position, int vocab_size) {
  std::vector<float> noise(vocab_size);
  for (TokenId id = 0; id < vocab_size; ++id) noise[id] = gumbel(noise_key(sampling, position), id);
  return fmt::format("{}", noise);
}

void answer(const Request& request, Scheduler& scheduler, StepRunner& runner, int vocab_size) {
  const EngineStats before = scheduler.stats();
  must(scheduler.submit(request));
  std::vector<TokenId> tokens;
  // By the position of the token drawn. What follows a rejected draft is drawn again later.
  std::map<int, TokenId> guesses;
  while (const std::optional<StepPlan> plan = scheduler.next()) {
    StepShape shape;
    shape.add(*plan);
    runner.launch(*plan, shape);
    const StepResult result = must(runner.finish());
    for (size_t i = 0; const StepDraw& draw : plan->draws) {
      guesses[plan->sequences[draw.sequence].position + draw.offset + 1] = result.proposals.at(i++);
    }
    for (const RequestUpdate& update : scheduler.commit(plan->id, result)) {
      if (update.error) throw std::runtime_error(update.error->message);
      for (const ScoredToken& token : update.output) tokens.push_back(token.id);
    }
  }

  const int first = static_cast<int>(request.prompt.size());
  std::vector<TokenId> proposals;
  std::vector<std::string> noise;
  for (int i = 0; i <= request.max_tokens; ++i) {
    if (i < request.max_tokens) proposals.push_back(guesses.at(first + i));
    noise.push_back(noise_at(request.sampling, first + i, vocab_size));
  }
  const EngineStats after = scheduler.stats();
  fmt::print(R"({{"tokens": {}, "proposals": {}, "noise": [{}], )", tokens, proposals,
             fmt::join(noise, ", "));
  fmt::print("\"cached\": {}, \"drafted\": {}, \"accepted\": {}}}\n",
             after.prefix_hit_tokens - before.prefix_hit_tokens,
             after.drafted_tokens - before.drafted_tokens,
             after.accepted_drafts - before.accepted_drafts);
}

void probe(const std::vector<std::string>& words) {
  EngineOptions options;
  options.speculation = Speculation::kMtp;
  options.max_num_batched_tokens = std::stoi(words[2]);
  options.max_num_seqs = 2;
  options.kv_cache_memory_bytes = 32 << 20;

  const auto backend = must(open_device(words[1], 1));
  const LoadedModel model = load(words[0], options, *backend);
  SingleRank alone(*backend);
  const auto shard = must(ModelShard::start(model, *backend, {alone, alone, alone}));
  Scheduler scheduler(shard->scheduler_options());
  RequestId id = 0;
  for (std::string line; std::getline(std::cin, line);) {
    answer(parse_request(line, ++id), scheduler, shard->runner(), model.spec.vocab_size);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("expected MODEL DEVICE STEP_TOKENS");
  lockstep::probe({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "predictor_probe: " << error.what() << '\n';
  return 1;
}
