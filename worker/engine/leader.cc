#include "worker/engine/leader.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace lockstep {

Leader::Leader(const std::vector<SchedulerOptions>& groups, StepRunner& runner, Mesh* mesh,
               std::atomic<int64_t>& progress)
    : scheduler_(groups),
      runner_(runner),
      followers_(mesh, scheduler_.groups()),
      progress_(progress),
      results_(groups.size()),
      grammars_(groups.front().vocab_size, [this] { post(Wake{}); }) {}

void Leader::post(Message message) {
  {
    const std::lock_guard lock(mutex_);
    inbox_.push_back(std::move(message));
  }
  posted_.notify_one();
}

std::vector<Leader::Message> Leader::take_messages(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) posted_.wait_until(lock, last_launch_ + kIdlePulse, [this] { return !inbox_.empty(); });
  return std::exchange(inbox_, {});
}

Status Leader::run(const std::function<void(EngineReport)>& on_report) {
  EngineStats reported;
  for (bool busy = true;;) {
    EngineReport report;
    if (!receive(take_messages(!busy), report.updates)) return {};
    LS_ASSIGN(busy, advance(report.updates));
    journal_.report(report.updates);
    report.stats = scheduler_.stats();
    report.stats.waiting += grammars_.size();
    if (!report.updates.empty() || report.stats != reported) {
      reported = report.stats;
      on_report(std::move(report));
    }
    if (!busy && std::chrono::steady_clock::now() >= last_launch_ + kIdlePulse) LS_TRY(pulse());
  }
}

bool Leader::receive(std::vector<Message> messages, std::vector<RequestUpdate>& updates) {
  const auto offer = [&](auto entrant) {
    const RequestId id = entrant.request.id;
    const Status admitted = admit(std::move(entrant));
    if (!admitted) updates.push_back({.id = id, .error = admitted.error()});
  };
  for (Message& message : messages) {
    if (auto* const arrival = std::get_if<Arrival>(&message)) {
      journal_.arrived(arrival->request, arrival->time);
      offer(std::move(*arrival));
    } else if (const auto* const id = std::get_if<RequestId>(&message)) {
      grammars_.cancel(*id);
      scheduler_.cancel(*id);
      journal_.cancelled(*id);
    } else if (std::holds_alternative<Stop>(message)) {
      return false;
    }
  }
  if (messages.empty()) return true;  // every outcome comes with an arrival or a Wake
  for (GrammarLoader::Outcome& outcome : grammars_.take()) offer(std::move(outcome));
  return true;
}

Status Leader::admit(Arrival arrival) {
  if (arrival.request.grammar.empty()) return scheduler_.submit(std::move(arrival.request));
  if (!arrival.vocabulary) return invalid("a grammar needs a vocabulary, and none was given");
  LS_TRY(scheduler_.check(arrival.request));
  grammars_.add(std::move(arrival.request), std::move(arrival.vocabulary));
  return {};
}

Status Leader::admit(GrammarLoader::Outcome outcome) {
  LS_TRY(outcome.filter);
  return scheduler_.submit(std::move(outcome.request), std::move(*outcome.filter));
}

// A step's masks follow from the tokens of the one before. So its forward pass is queued first, and
// runs while that one is retired and the masks are filled.
Result<bool> Leader::advance(std::vector<RequestUpdate>& updates) {
  LS_TRY(supply_masks());
  while (runner_.in_flight() < runner_.depth()) {
    const std::optional<ReplicaStep> step = scheduler_.next();
    if (!step) break;
    LS_TRY(launch(*step));
    if (runner_.in_flight() == 1) LS_TRY(supply_masks());
  }
  if (runner_.in_flight() == 0) return false;
  LS_TRY(retire());
  std::ranges::move(scheduler_.commit(results_), std::back_inserter(updates));
  return true;
}

Status Leader::launch(const ReplicaStep& step) {
  ++progress_;
  last_launch_ = std::chrono::steady_clock::now();
  journal_.launched(step.changes, last_launch_);
  LS_TRY(followers_.launch(step));
  runner_.launch(step.plans.front(), step.shape);
  owes_masks_ = std::ranges::any_of(step.plans, [](const StepPlan& p) { return p.masks() > 0; });
  return {};
}

Status Leader::supply_masks() {
  if (!std::exchange(owes_masks_, false)) return {};
  for (int group = 0; group < scheduler_.groups(); ++group) {
    const std::vector<uint32_t> masks = scheduler_.masks(group);
    if (masks.empty()) continue;
    LS_TRY(followers_.send_masks(group, masks));
    if (group == 0) runner_.draw(masks);
  }
  return {};
}

// A step counts only once every rank has finished it in good health. A rank that is aborted in
// mid-step can leave its peers' exchanges complete and their data wrong: NCCL's kernels stop
// waiting but go on signalling. On a GPU the next step runs while the answers travel.
Status Leader::retire() {
  LS_TRY(followers_.ask_to_retire());
  LS_ASSIGN(results_.front(), runner_.finish());
  ++progress_;
  return followers_.await_retired(results_);
}

// An empty step passes through every rank's thread and device, and so shows that they still work.
Status Leader::pulse() {
  const int groups = scheduler_.groups();
  LS_TRY(launch({std::vector<StepPlan>(groups), {.tokens = std::vector<int>(groups)}}));
  return retire();
}

}  // namespace lockstep
