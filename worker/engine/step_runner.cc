#include "worker/engine/step_runner.h"

#include <algorithm>
#include <utility>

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

StepRunner::StepRunner(Backend& backend, StepMeter& meter, const Decoder& decoder,
                       const CacheLayout& layout, Caches caches, StepLimits limits)
    : backend_(backend),
      meter_(meter),
      communicators_(meter.links().communicators()),
      decoder_(decoder),
      caches_(std::move(caches)),
      limits_(limits),
      inputs_(backend, layout.groups, limits),
      rules_(backend, decoder.tallies(), limits),
      loads_(backend, decoder.expert_counters()) {}

Status StepRunner::start(Arena& device, Arena& host) {
  LS_ASSIGN(ids_, device.array<TokenId>(limits_.tokens));
  LS_ASSIGN(scores_, device.array<DrawScores>(limits_.tokens));
  LS_TRY(inputs_.allocate(ids_, device, host));
  LS_TRY(rules_.allocate(device, host));
  for (Flight& flight : flights_) {
    LS_ASSIGN(flight.ids, host.array<TokenId>(limits_.tokens));
    LS_ASSIGN(flight.scores, host.array<DrawScores>(limits_.tokens));
    flight.done = backend_.fence();
  }
  LS_TRY(loads_.allocate(host));
  if (!has_graphs()) return {};
  for (const Ending ending : {Ending::kSample, Ending::kElection, Ending::kLogits}) {
    LS_TRY(record_graphs(ending));
  }
  return {};
}

Status StepRunner::record_graphs(Ending ending) {
  auto& graphs = graphs_[ending];
  const int groups = communicators_.replica.shard().ranks / communicators_.attention.shard().ranks;
  const int largest = std::min({limits_.sequences, limits_.tokens, kLargestGraph});
  for (int size = 1; !graphs.contains(largest); size = std::min(next_graph_size(size), largest)) {
    Step step = inputs_.view(size, size);
    step.replica_tokens.assign(groups, size);
    step.recorded = true;
    Graph& graph = graphs[size];
    LS_ASSIGN(graph.replay, backend_.record([this, step, ending] { compute(step, ending); }));
    graph.links = meter_.links().take();
  }
  return {};
}

StepRunner::Ending StepRunner::ending_of(const StepPlan& plan) {
  if (!plan.rules.empty()) return Ending::kLogits;
  return std::ranges::all_of(plan.draws, is_plain_greedy) ? Ending::kElection : Ending::kSample;
}

void StepRunner::launch(const StepPlan& plan, const StepShape& shape) {
  LS_CHECK(in_flight() < kMaxStepsInFlight && !awaits_masks());
  ++launched_;
  meter_.begin(plan, shape);
  const Ending ending = ending_of(plan);
  rules_.upload(plan, newest_turn());
  Step step = queue_step(plan, shape, ending);

  Flight& flight = flights_[newest_turn()];
  flight.brings_loads = loads_.queue_copy(std::ranges::max(shape.tokens) > 0);
  flight.logprobs.clear();
  for (const StepDraw& each : plan.draws) flight.logprobs.push_back(each.logprobs);
  if (ending != Ending::kLogits) return download(flight);

  step.draws = static_cast<int>(plan.draws.size());  // without a graph's padding
  undrawn_ = std::move(step);
  if (plan.masks() == 0) draw({});
}

// Every rank has graphs of the same sizes and picks by the shape alone, so all replay one size or
// none does. A group with fewer tokens, or none, is padded. Groups may differ in their endings,
// which changes only the exchanges within one.
Step StepRunner::queue_step(const StepPlan& plan, const StepShape& shape, Ending ending) {
  const auto& graphs = graphs_[ending];
  const int most = std::ranges::max(shape.tokens);
  if (const auto graph = graphs.lower_bound(most);
      most > 0 && shape.single_tokens && graph != graphs.end()) {
    Step step = inputs_.upload(plan, graph->first, graph->first, newest_turn());
    graph->second.replay();
    meter_.replayed(graph->second.links);
    return step;
  }
  const int group = communicators_.replica.shard().rank / communicators_.attention.shard().ranks;
  Step step =
      inputs_.upload(plan, shape.tokens[group], static_cast<int>(plan.draws.size()), newest_turn());
  step.replica_tokens = shape.tokens;
  compute(step, ending);
  return step;
}

void StepRunner::compute(Step step, Ending ending) const {
  step.plain_greedy = ending == Ending::kElection;
  decoder_.forward(step, caches_);
  ending == Ending::kLogits ? decoder_.project(step) : decoder_.draw(step, ids_, scores_);
}

void StepRunner::draw(std::span<const uint32_t> masks) {
  const Step step = std::exchange(undrawn_, std::nullopt).value();
  rules_.upload_masks(masks, newest_turn());
  decoder_.draw(step, rules_.view(), ids_, scores_);
  rules_.tally(ids_);
  download(flights_[newest_turn()]);
}

void StepRunner::download(Flight& flight) {
  const bool scored =
      std::ranges::any_of(flight.logprobs, [](const auto& count) { return count.has_value(); });
  const int64_t draws = std::ssize(flight.logprobs);
  if (draws > 0) backend_.copy(flight.ids, ids_, draws * sizeof(TokenId));
  if (scored) backend_.copy(flight.scores, scores_, draws * sizeof(DrawScores));
  flight.done->place();
  meter_.queued();
}

Status StepRunner::health() const {
  Communicator& replica = communicators_.replica;
  for (Communicator* const part : {&communicators_.attention, &communicators_.expert_sharers}) {
    if (part != &replica) LS_TRY(part->health());
  }
  return replica.health();
}

Result<StepResult> StepRunner::finish() {
  LS_CHECK(in_flight() > (awaits_masks() ? 1 : 0));
  const Flight& flight = flights_[finished_++ % kMaxStepsInFlight];
  LS_TRY(flight.done->wait());
  LS_TRY(health());
  meter_.finished();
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
