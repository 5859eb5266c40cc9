#include "worker/engine/step_runner.h"

#include <algorithm>

namespace lockstep {
namespace {

// Larger steps are long enough to hide the cost of launching their kernels one by one.
constexpr int kLargestGraph = 256;

int next_graph_size(int tokens) {
  return tokens < 8 ? 2 * tokens : tokens + (tokens < 64 ? 8 : 32);
}

ScoredToken score(TokenId id, const DrawScores& scores, int alternatives) {
  ScoredToken token{.id = id, .logprob = scores.logprob};
  for (int i = 0; i < alternatives && scores.top_ids[i] >= 0; ++i) {
    token.top.push_back({scores.top_ids[i], scores.top_logprobs[i]});
  }
  return token;
}

}  // namespace

StepRunner::StepRunner(Backend& backend, const Decoder& decoder, const CacheLayout& layout,
                       Caches caches, StepLimits limits, int logit_rows)
    : backend_(backend),
      decoder_(decoder),
      caches_(std::move(caches)),
      limits_(limits),
      logit_rows_(logit_rows),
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
  return backend_.traits().asynchronous && decoder_.capturable() ? record_graphs() : Status();
}

Status StepRunner::record_graphs() {
  const int largest = std::min({limits_.sequences, limits_.tokens, kLargestGraph});
  for (int size = 1; !graphs_.contains(largest); size = std::min(next_graph_size(size), largest)) {
    LS_ASSIGN(graphs_[size],
              backend_.record([this, step = inputs_.view(size, size)] { compute(step); }));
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
  if (const auto graph = graphs_.lower_bound(tokens); single_tokens && graph != graphs_.end()) {
    inputs_.upload(plan, graph->first, graph->first, turn);
    graph->second();
  } else {
    compute(inputs_.upload(plan, tokens, static_cast<int>(plan.draws.size()), turn));
  }
  download(plan, flights_[turn]);
}

void StepRunner::compute(const Step& step) const {
  decoder_.forward(step, caches_);
  for (int first = 0; first < step.draws; first += logit_rows_) {
    const int count = std::min(logit_rows_, step.draws - first);
    backend_.run(Sample{.logits = decoder_.logits(step.draw_rows + first, count),
                        .draws = step.draw_rules + first,
                        .ids = ids_ + first,
                        .scores = scores_ + first});
  }
}

void StepRunner::download(const StepPlan& plan, Flight& flight) {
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
