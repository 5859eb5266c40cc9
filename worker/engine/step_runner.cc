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

// Sparser, since these graphs add to the others in start-up time and memory.
int next_drafted_graph_size(int tokens) {
  if (tokens < 32) return 2 * tokens;
  return tokens + (tokens < 64 ? 16 : tokens < 128 ? 32 : 64);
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
      inputs_(backend, layout, limits, decoder.predicts()),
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
  if (decoder_.predicts()) {
    LS_ASSIGN(proposals_, device.array<TokenId>(limits_.tokens));
    for (Flight& flight : flights_) {
      LS_ASSIGN(flight.proposals, host.array<TokenId>(limits_.tokens));
    }
  }
  LS_TRY(loads_.allocate(host));
  if (!has_graphs()) return {};
  for (const Ending ending : {Ending::kSample, Ending::kElection, Ending::kLogits}) {
    LS_TRY(record_graphs(ending, 0));
    if (limits_.drafts > 0) LS_TRY(record_graphs(ending, limits_.drafts));
  }
  return {};
}

Status StepRunner::record_graphs(Ending ending, int drafts) {
  auto& graphs = (drafts > 0 ? drafted_graphs_ : graphs_)[ending];
  const auto next = drafts > 0 ? next_drafted_graph_size : next_graph_size;
  const int groups = communicators_.replica.shard().ranks / communicators_.attention.shard().ranks;
  const int largest = std::min({limits_.sequences * (1 + drafts), limits_.tokens, kLargestGraph});
  for (int size = std::min(drafts > 0 ? 2 : 1, largest); !graphs.contains(largest);
       size = std::min(next(size), largest)) {
    Step step = inputs_.view(size, size, drafts);
    step.replica_tokens.assign(groups, size);
    step.recorded = true;
    step.plain_greedy = ending == Ending::kElection;
    LS_ASSIGN(graphs[size].model, record([this, step, ending] { compute(step, ending); }));
    if (!decoder_.predicts()) continue;
    LS_ASSIGN(graphs[size].predictor, record([this, step] { propose(step); }));
  }
  return {};
}

Result<StepRunner::Graph> StepRunner::record(std::function<void()> work) {
  LS_ASSIGN(std::function<void()> recorded, backend_.record(std::move(work)));
  return Graph{std::move(recorded), meter_.links().take()};
}

void StepRunner::replay(const Graph& graph) {
  graph.replay();
  meter_.replayed(graph.links);
}

StepRunner::Ending StepRunner::ending_of(const StepPlan& plan) {
  if (!plan.rules.empty()) return Ending::kLogits;
  return std::ranges::all_of(plan.draws, is_plain_greedy) ? Ending::kElection : Ending::kSample;
}

void StepRunner::launch(const StepPlan& plan, const StepShape& shape) {
  LS_CHECK(in_flight() < kMaxStepsInFlight && !awaits_masks() && !unproposed_);
  ++launched_;
  meter_.begin(plan, shape);
  const Ending ending = ending_of(plan);
  rules_.upload(plan, newest_turn());
  Step step = queue_step(plan, shape, ending);

  Flight& flight = flights_[newest_turn()];
  flight.has_tokens = std::ranges::max(shape.tokens) > 0;
  flight.logprobs.clear();
  for (const StepDraw& each : plan.draws) flight.logprobs.push_back(each.logprobs);
  if (ending == Ending::kLogits) {
    step.draws = static_cast<int>(plan.draws.size());  // without a graph's padding
    undrawn_ = std::move(step);
    if (plan.masks() == 0) draw({});
  } else if (!unproposed_) {
    download(flight);
  }
}

// Every rank has graphs of the same sizes and picks by the shape alone, so all replay one size or
// none does. A group with fewer tokens, or none, is padded. Groups may differ in their endings,
// which changes only the exchanges within one.
Step StepRunner::queue_step(const StepPlan& plan, const StepShape& shape, Ending ending) {
  const auto& graphs = (shape.single_tokens ? graphs_ : drafted_graphs_)[ending];
  const int most = std::ranges::max(shape.tokens);
  if (const auto graph = graphs.lower_bound(most);
      most > 0 && shape.decoding && graph != graphs.end()) {
    Step step = inputs_.upload(plan, graph->first, graph->first, newest_turn());
    replay(graph->second.model);
    if (decoder_.predicts()) unproposed_ = Proposing{.graph = &graph->second.predictor};
    return step;
  }
  const int group = communicators_.replica.shard().rank / communicators_.attention.shard().ranks;
  Step step =
      inputs_.upload(plan, shape.tokens[group], static_cast<int>(plan.draws.size()), newest_turn());
  step.replica_tokens = shape.tokens;
  step.plain_greedy = ending == Ending::kElection;
  compute(step, ending);
  if (decoder_.predicts()) unproposed_ = Proposing{.step = step};
  return step;
}

void StepRunner::compute(const Step& step, Ending ending) const {
  decoder_.forward(step, caches_);
  ending == Ending::kLogits ? decoder_.project(step) : decoder_.draw(step, ids_, scores_);
}

void StepRunner::draw(std::span<const uint32_t> masks) {
  const Step step = std::exchange(undrawn_, std::nullopt).value();
  rules_.upload_masks(masks, newest_turn());
  decoder_.draw(step, rules_.view(), ids_, scores_);
  rules_.tally(ids_);
  if (!unproposed_) download(flights_[newest_turn()]);
}

void StepRunner::download(Flight& flight) {
  const bool scored =
      std::ranges::any_of(flight.logprobs, [](const auto& count) { return count.has_value(); });
  const int64_t draws = std::ssize(flight.logprobs);
  if (draws > 0) backend_.copy(flight.ids, ids_, draws * sizeof(TokenId));
  if (scored) backend_.copy(flight.scores, scores_, draws * sizeof(DrawScores));
  if (draws > 0 && proposals_) backend_.copy(flight.proposals, proposals_, draws * sizeof(TokenId));
  flight.brings_loads = loads_.queue_copy(flight.has_tokens);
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
  Flight& flight = flights_[finished_++ % kMaxStepsInFlight];
  if (const std::optional<Proposing> rest = std::exchange(unproposed_, std::nullopt)) {
    rest->graph ? replay(*rest->graph) : propose(rest->step);
    download(flight);
  }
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
  if (proposals_)
    result.proposals.assign(flight.proposals, flight.proposals + result.tokens.size());
  return result;
}

}  // namespace lockstep
