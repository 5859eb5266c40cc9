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

StepRunner::StepRunner(Backend& backend, Communicators communicators, const Decoder& decoder,
                       const CacheLayout& layout, Caches caches, StepLimits limits)
    : backend_(backend),
      communicators_(communicators),
      decoder_(decoder),
      caches_(std::move(caches)),
      limits_(limits),
      inputs_(backend, layout.groups, limits),
      loads_(backend, decoder.expert_counters()) {}

Status StepRunner::start(Arena& device, Arena& host) {
  LS_ASSIGN(ids_, device.array<TokenId>(limits_.tokens));
  LS_ASSIGN(scores_, device.array<DrawScores>(limits_.tokens));
  LS_TRY(inputs_.allocate(ids_, device, host));
  for (Flight& flight : flights_) {
    LS_ASSIGN(flight.ids, host.array<TokenId>(limits_.tokens));
    LS_ASSIGN(flight.scores, host.array<DrawScores>(limits_.tokens));
    flight.done = backend_.fence();
  }
  LS_TRY(loads_.allocate(host));
  if (!backend_.traits().asynchronous || !decoder_.can_record()) return {};
  LS_TRY(record_graphs(false));
  return record_graphs(true);
}

Status StepRunner::record_graphs(bool plain_greedy) {
  auto& graphs = graphs_[plain_greedy];
  const int groups = communicators_.replica.shard().ranks / communicators_.attention.shard().ranks;
  const int largest = std::min({limits_.sequences, limits_.tokens, kLargestGraph});
  for (int size = 1; !graphs.contains(largest); size = std::min(next_graph_size(size), largest)) {
    Step step = inputs_.view(size, size);
    step.replica_tokens.assign(groups, size);
    step.recorded = true;
    step.plain_greedy = plain_greedy;
    LS_ASSIGN(graphs[size], backend_.record([this, step] { compute(step); }));
  }
  return {};
}

// Every rank has graphs of the same sizes and picks by the shape alone, so all replay one size or
// none does. A group with fewer tokens, or none, is padded. Groups may differ in `plain_greedy`,
// which changes only the exchanges within one.
void StepRunner::launch(const StepPlan& plan, const StepShape& shape) {
  LS_CHECK(in_flight() < kMaxStepsInFlight);
  const int turn = static_cast<int>(launched_++ % kMaxStepsInFlight);
  const bool plain_greedy = std::ranges::all_of(plan.draws, is_plain_greedy);
  const auto& graphs = graphs_[plain_greedy];
  const int most = std::ranges::max(shape.tokens);
  if (const auto graph = graphs.lower_bound(most);
      most > 0 && shape.single_tokens && graph != graphs.end()) {
    inputs_.upload(plan, graph->first, graph->first, turn);
    graph->second();
  } else {
    const int group = communicators_.replica.shard().rank / communicators_.attention.shard().ranks;
    Step step =
        inputs_.upload(plan, shape.tokens[group], static_cast<int>(plan.draws.size()), turn);
    step.replica_tokens = shape.tokens;
    step.plain_greedy = plain_greedy;
    compute(step);
  }
  flights_[turn].brings_loads = loads_.queue_copy(most > 0);
  download(plan, flights_[turn]);
}

void StepRunner::compute(const Step& step) const {
  decoder_.forward(step, caches_);
  decoder_.draw(step, ids_, scores_);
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

Status StepRunner::health() const {
  Communicator& replica = communicators_.replica;
  for (Communicator* const part : {&communicators_.attention, &communicators_.expert_sharers}) {
    if (part != &replica) LS_TRY(part->health());
  }
  return replica.health();
}

Result<StepResult> StepRunner::finish() {
  LS_CHECK(in_flight() > 0);
  const Flight& flight = flights_[finished_++ % kMaxStepsInFlight];
  LS_TRY(flight.done->wait());
  LS_TRY(health());
  if (flight.brings_loads) loads_.read_copy();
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
