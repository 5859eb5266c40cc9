#include "worker/engine/step_runner.h"

#include <algorithm>

namespace lockstep {
namespace {

// Larger steps are long enough to hide the cost of launching their kernels one by one.
constexpr int kLargestGraph = 256;

int next_graph_size(int tokens) {
  return tokens < 8 ? 2 * tokens : tokens + (tokens < 64 ? 8 : 32);
}

bool is_plain_greedy(const StepDraw& draw) {
  return draw.sampling.temperature == 0 && !draw.forced && !draw.logprobs;
}

ScoredToken score(TokenId id, const DrawScores& scores, int alternatives) {
  ScoredToken token{.id = id, .logprob = scores.logprob};
  for (int i = 0; i < alternatives && scores.top_ids[i] >= 0; ++i) {
    token.top.push_back({scores.top_ids[i], scores.top_logprobs[i]});
  }
  return token;
}

}  // namespace

StepRunner::StepRunner(Backend& backend, Communicator& communicator, const Decoder& decoder,
                       const CacheLayout& layout, Caches caches, StepLimits limits)
    : backend_(backend),
      communicator_(communicator),
      decoder_(decoder),
      caches_(std::move(caches)),
      limits_(limits),

      inputs_(backend, layout.groups, limits) {}

Status StepRunner::start(Arena& device, Arena& host) {
  LS_ASSIGN(ids_, device.array<TokenId>(limits_.tokens));
  LS_ASSIGN(scores_, device.array<DrawScores>(limits_.tokens));
  LS_TRY(inputs_.allocate(ids_, device, host));
  for (Flight& flight : flights_) {
    LS_ASSIGN(flight.ids, host.array<TokenId>(limits_.tokens));
    LS_ASSIGN(flight.scores, host.array<DrawScores>(limits_.tokens));
    flight.done = backend_.fence();
  }
  if (!backend_.traits().asynchronous || !communicator_.capturable()) return {};
  LS_TRY(record_graphs(false));
  return record_graphs(true);
}

Status StepRunner::record_graphs(bool plain_greedy) {
  auto& graphs = graphs_[plain_greedy];
  const int largest = std::min({limits_.sequences, limits_.tokens, kLargestGraph});
  for (int size = 1; !graphs.contains(largest); size = std::min(next_graph_size(size), largest)) {
    Step step = inputs_.view(size, size);
    step.plain_greedy = plain_greedy;
    LS_ASSIGN(graphs[size], backend_.record([this, step] { compute(step); }));
  }
  return {};
}

void StepRunner::launch(const StepPlan& plan) {
  LS_CHECK(in_flight() < kMaxStepsInFlight);
  const int turn = static_cast<int>(launched_++ % kMaxStepsInFlight);
  int tokens = 0;
  bool single_tokens = true;
  for (const StepSequence& sequence : plan.sequences) {
    tokens += static_cast<int>(sequence.tokens.size());
    single_tokens &= sequence.tokens.size() <= 1;
  }
  const bool plain_greedy = std::ranges::all_of(plan.draws, is_plain_greedy);
  const auto& graphs = graphs_[plain_greedy];
  if (const auto graph = graphs.lower_bound(tokens);
      tokens > 0 && single_tokens && graph != graphs.end()) {
    inputs_.upload(plan, graph->first, graph->first, turn);
    graph->second();
  } else {
    Step step = inputs_.upload(plan, tokens, static_cast<int>(plan.draws.size()), turn);
    step.plain_greedy = plain_greedy;
    compute(step);
  }
  download(plan, flights_[turn]);
}

void StepRunner::compute(const Step& step) const {
  decoder_.forward(step, caches_);
  decoder_.draw(step, ids_, scores_);
}

void StepRunner::download(const StepPlan& plan, Flight& flight) {
  flight.step = plan.id;
  flight.logprobs.clear();
  bool scored = false;
  for (const StepDraw& draw : plan.draws) {
    flight.logprobs.push_back(draw.logprobs);
    scored |= draw.logprobs.has_value();
  }
  const int64_t draws = std::ssize(plan.draws);
  if (draws > 0) backend_.copy(flight.ids, ids_, draws * sizeof(TokenId));
  if (scored) backend_.copy(flight.scores, scores_, draws * sizeof(DrawScores));
  flight.done->place();
}

Result<StepResult> StepRunner::finish() {
  LS_CHECK(in_flight() > 0);
  const Flight& flight = flights_[finished_++ % kMaxStepsInFlight];
  LS_TRY(flight.done->wait());
  LS_TRY(communicator_.health());
  StepResult result;
  result.tokens.reserve(flight.logprobs.size());
  for (size_t i = 0; i < flight.logprobs.size(); ++i) {
    result.tokens.push_back(flight.logprobs[i]
                                ? score(flight.ids[i], flight.scores[i], *flight.logprobs[i])
                                : ScoredToken{.id = flight.ids[i]});
  }
  return result;
}

}  // namespace lockstep
