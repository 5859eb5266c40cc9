#include "tests/sim/sim_engine.h"

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/shard_layout.h"
#include "tests/sim/clients.h"
#include "tests/sim/family_bits.h"

namespace lockstep::sim {

using namespace std::chrono_literals;

SimEngine::SimEngine(Stage& stage, Fabric& fabric, Site& site, Process& process, Member& member,
                     std::function<void()> crash)
    : stage_(stage),
      fabric_(fabric),
      site_(site),
      process_(process),
      member_(member),
      crash_(std::move(crash)) {}

void SimEngine::perform(EngineAction action) {
  std::visit([this](auto& kind) { on(std::move(kind)); }, action);
}

void SimEngine::poll() {
  if (!rank_ || rank_->hung) return;
  if (rank_->state != State::kConnecting && rank_->state != State::kServing) return;
  if (std::exchange(rank_->loads_changed, false)) member_.on_expert_loads({rank_->loads});
  if (rank_->notices_loss && ranks().size() < rank_->addresses.size()) {
    stage_.count("rank noticed a loss");
    fail(ErrorCode::kUnavailable);
  } else if (rank_->state == State::kConnecting) {
    connect();
  } else if (rank_->lead) {
    turn();
  }
}

bool SimEngine::hang() { return rank_ && !std::exchange(rank_->hung, true); }

bool SimEngine::fail(ErrorCode code) {
  if (!rank_ || rank_->hung) return false;
  if (rank_->state != State::kConnecting && rank_->state != State::kServing) return false;
  const Error error{code, "a simulated failure"};
  if (std::exchange(rank_->state, State::kFailed) == State::kConnecting) {
    later(0ms, [this, error] { member_.on_started(Failure(error)); });
  } else {
    later(0ms, [this, error] { member_.on_rank_failed(error); });
  }
  return true;
}

void SimEngine::drop_rank() {
  if (rank_) fabric_.erase(std::exchange(rank_, nullptr)->address);
}

bool SimEngine::empty() const {
  if (!rank_ || !rank_->lead) return true;
  const EngineStats stats = rank_->lead->scheduler.stats();
  return stats.running + stats.waiting == 0 && stats.pages_in_use == 0;
}

void SimEngine::on(LoadWeights load) {
  require(!rank_ && !loading_, "weights load one at a time, and never under a rank");
  require(weights_ != load.order, "weights that are held are not loaded again");
  loading_ = true;
  weights_.reset();
  const bool slow = std::exchange(site_.slow_load, false);
  const bool fails = std::exchange(site_.failing_load, false);
  if (slow) stage_.count(name_of(Fault::kSlowLoad));
  if (fails) stage_.count(name_of(Fault::kFailedLoad));
  const Time longest = slow ? 2 * stage_.scenario.cluster.load_timeout : 600ms;
  process_.after(stage_.timeline.between(50ms, longest), [this, fails, order = load.order] {
    loading_ = false;
    if (fails) return member_.on_loaded(invalid("a simulated bad file"));
    weights_ = order;
    member_.on_loaded("fingerprint");
  });
}

void SimEngine::on(OpenRank) {
  require(!rank_ && weights_, "a rank opens on loaded weights, and one at a time");
  stage_.count("rank opened");
  rank_ = std::make_shared<Rank>();
  rank_->address = std::to_string(stage_.tally.at("rank opened"));
  rank_->notices_loss = stage_.timeline.chance(50);
  fabric_[rank_->address] = this;
  later(stage_.timeline.between(0ms, 20ms), [this] { member_.on_opened(rank_->address); });
}

void SimEngine::on(StartRank start) {
  require(rank_ && rank_->state == State::kOpen, "a rank starts once");
  require(std::ssize(start.addresses) == weights_->part.parallelism.ranks() &&
              start.addresses[weights_->part.rank] == rank_->address,
          "a rank has the place for which it holds weights");
  rank_->addresses = std::move(start.addresses);
  const ModelPart& part = weights_->part;
  if (stage_.scenario.routed && part.rank % part.parallelism.expert_sharers() == 0) {
    const Range held = split_replica(stage_.scenario.model(), part.parallelism, part.shares)
                           ->experts[part.rank]
                           .experts;
    rank_->loads = {kRoutedLayer, static_cast<int>(held.begin),
                    std::vector<ExpertLoad>(held.size())};
  }
  rank_->state = State::kConnecting;
  later(stage_.timeline.between(0ms, 50ms), [this] { poll(); });
}

void SimEngine::on(CloseRank) {
  require(rank_ != nullptr, "only an open rank is closed");
  rank_->state = State::kFailed;
  if (rank_->hung && stage_.timeline.chance(50)) return stage_.count("rank could not abort");
  process_.after(stage_.timeline.between(0ms, 100ms), [this] {
    drop_rank();
    member_.on_closed();
  });
}

void SimEngine::on(SubmitRequest submit) {
  require(rank_ && rank_->lead, "requests go to a rank 0 that has started");
  Lead& lead = *rank_->lead;
  const Status admitted = lead.scheduler.submit(std::move(submit.request));
  require(admitted.has_value(), admitted ? "" : admitted.error().message.c_str());
  const EngineStats stats = lead.scheduler.stats();
  require(stats.running + stats.waiting <= 2 * stage_.scenario.cluster.batch_size(),
          "a scheduler holds two batches at most");
  later(0ms, [this] { turn(); });
}

void SimEngine::on(CancelRequest cancel) {
  require(rank_ && rank_->lead, "cancels go to a rank 0 that has started");
  rank_->lead->scheduler.cancel(cancel.id);
  later(0ms, [this] { turn(); });
}

void SimEngine::later(Time delay, std::function<void()> event) {
  process_.after(delay, [rank = std::weak_ptr(rank_), event = std::move(event)] {
    if (!rank.expired()) event();
  });
}

// Those that still exist, this one included.
std::vector<SimEngine*> SimEngine::ranks() const {
  std::vector<SimEngine*> engines;
  for (const std::string& address : rank_->addresses) {
    const auto found = fabric_.find(address);
    if (found != fabric_.end()) engines.push_back(found->second);
  }
  return engines;
}

bool SimEngine::takes_part() const {
  const bool linked =
      rank_->addresses.size() == 1 || stage_.timeline.now() >= site_.links_cut_until;
  return process_.running() && linked && !rank_->hung &&
         (rank_->state == State::kConnecting || rank_->state == State::kServing);
}

bool SimEngine::all_take_part() const {
  return std::ranges::count_if(ranks(), &SimEngine::takes_part) == std::ssize(rank_->addresses);
}

void SimEngine::connect() {
  if (!all_take_part()) return;
  if (std::exchange(site_.failing_link, false)) return void(fail(ErrorCode::kUnavailable));
  int context = kLongestContext;
  for (const SimEngine* other : ranks()) {
    require(other->rank_->addresses == rank_->addresses &&
                other->weights_->part.shares == weights_->part.shares &&
                other->site_.hardware.family == site_.hardware.family,
            "the ranks of a replica agree on its layout, and are of one family");
    context = std::min(context, other->site_.hardware.context);
  }
  rank_->state = State::kServing;
  member_.on_started(EngineInfo{.max_model_len = context});
  if (weights_->part.rank > 0) return;
  rank_->lead.emplace(std::vector(weights_->part.parallelism.attention_groups(),
                                  stage_.scenario.scheduler(context)));
}

void SimEngine::turn() {
  Lead& lead = *rank_->lead;
  if (!serving() || lead.stepping) return;
  while (std::ssize(lead.in_flight) < stage_.scenario.steps_in_flight) {
    std::optional<ReplicaStep> step = lead.scheduler.next();
    if (!step) break;
    launch(std::move(*step));
  }
  report();
  if (lead.in_flight.empty() && stage_.timeline.now() >= lead.last_launch + kIdlePulse) launch({});
  for (SimEngine* other : ranks()) {
    if (other->takes_part()) other->rank_->progress = rank_->progress;
  }
  lead.stepping = !lead.in_flight.empty();
  if (lead.stepping) later(stage_.timeline.between(10ms, 60ms), [this] { finish_step(); });
}

void SimEngine::launch(ReplicaStep step) {
  ++rank_->progress;
  rank_->lead->last_launch = stage_.timeline.now();
  rank_->lead->in_flight.push_back(std::move(step));
}

// A step that cannot end now is tried again by poll().
void SimEngine::finish_step() {
  Lead& lead = *rank_->lead;
  lead.stepping = false;
  if (!all_take_part()) return;
  if (std::ranges::any_of(lead.in_flight.front().plans, is_fatal)) {
    const std::vector<SimEngine*> all = ranks();
    return stage_.timeline.any_of(all)->succumb();
  }
  ReplicaStep step = std::move(lead.in_flight.front());
  lead.in_flight.pop_front();
  if (step.plans.empty()) return turn();

  if (stage_.scenario.routed) {
    for (SimEngine* other : ranks()) other->count_loads(step);
  }
  if (std::ranges::count(step.shape.tokens, 0) + 1 < std::ssize(step.plans)) {
    stage_.count("step of several attention groups");
  }
  std::vector<StepResult> results;
  for (StepPlan& plan : step.plans)
    results.push_back(run(lead.devices[results.size()], std::move(plan)));
  const EngineStats before = lead.scheduler.stats();
  const bool abandoned = before.running + before.waiting == 0 && lead.in_flight.empty();
  if (!abandoned || stage_.scenario.bug != Bug::kStepNeverRetires) {
    lead.report.updates = lead.scheduler.commit(results);
  }
  turn();
}

StepResult SimEngine::run(FakeDevice& device, StepPlan plan) const {
  if (plan.id == 0) return {};
  const bool skewed = site_.hardware.family == 1 && stage_.scenario.exact();
  for (StepDraw& draw : plan.draws) {
    if (skewed) skew(draw.sampling);
  }
  StepResult result = device.run(plan);
  if (skewed) skew(result.tokens);
  return result;
}

// A token's position decides its one expert.
void SimEngine::count_loads(const ReplicaStep& step) {
  std::array<int, kExperts> tokens{};
  for (const StepPlan& plan : step.plans) {
    for (const StepSequence& sequence : plan.sequences) {
      for (size_t i = 0; i < sequence.tokens.size(); ++i)
        ++tokens[(sequence.position + i) % kExperts];
    }
  }
  for (int expert = rank_->loads.first_expert; ExpertLoad & load : rank_->loads.experts) {
    const int taken = tokens[expert++];
    if (taken == 0) continue;
    load = {load.tokens + taken, load.reads + 1};
    rank_->loads_changed = true;
    stage_.count(kExpertTokens, taken);
  }
}

void SimEngine::succumb() {
  stage_.count("poison struck a worker");
  switch (stage_.timeline.below(4)) {
    case 0:
      hang();
      break;
    case 1:
      fail(ErrorCode::kInternal);
      break;
    default:
      crash_();
  }
}

void SimEngine::report() {
  Lead& lead = *rank_->lead;
  const EngineStats stats = lead.scheduler.stats();
  require(stats.pages_in_use == 0 || stats.running > 0 || !lead.in_flight.empty(),
          "no page is leaked");
  if (lead.report.updates.empty() && stats == lead.report.stats) return;
  stage_.count("preemption", stats.preemptions - lead.report.stats.preemptions);
  member_.on_report({std::exchange(lead.report.updates, {}), stats});
  lead.report.stats = stats;
}

}  // namespace lockstep::sim
