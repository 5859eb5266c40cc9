#include "worker/schedule/scheduler.h"

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "base/engine_sizes.h"
#include "base/range.h"
#include "worker/schedule/cache_pools.h"
#include "worker/schedule/draft_choice.h"
#include "worker/schedule/ngram_drafter.h"
#include "worker/schedule/proposal_drafter.h"
#include "worker/schedule/request_check.h"
#include "worker/schedule/rule_limits.h"
#include "worker/schedule/step_share.h"

namespace lockstep {
namespace {

std::unique_ptr<Drafter> drafter_for(Speculation speculation) {
  if (speculation == Speculation::kNgram) return std::make_unique<NgramDrafter>();
  if (speculation == Speculation::kMtp) return std::make_unique<ProposalDrafter>();
  return nullptr;
}

}  // namespace

int pages_to_serve(int window, int max_model_len, int max_step_tokens) {
  const int64_t whole = ceil_div(int64_t{max_model_len}, kPageTokens);
  if (window == 0) return static_cast<int>(whole);
  // At worst the first position that a step sees is the last of its page.
  const int64_t seen = int64_t{window} - 1 + max_step_tokens;
  return static_cast<int>(std::min(whole, 1 + ceil_div(seen - 1, kPageTokens)));
}

// Admission is in order of arrival and preemption in reverse, so every running sequence is older
// than every waiting one. A sequence is admitted only by a step that takes all the ready tokens of
// the older ones, so only the youngest can be in its prompt: oldest first is also decodes first.
class Scheduler::State {
 public:
  explicit State(SchedulerOptions options);

  Status submit(Request request, std::unique_ptr<TokenFilter> filter);
  bool holds(RequestId id) const { return live_.contains(id); }
  GroupOffer offer(SequenceProgress& progress) const;
  void cancel(RequestId id);
  std::optional<StepPlan> next(BatchChanges& changes);
  bool awaits_commit() const;
  std::vector<uint32_t> masks();
  std::vector<RequestUpdate> commit(uint64_t id, const StepResult& result);
  EngineStats stats() const;

 private:
  using Sequence = ScheduledSequence;

  struct Step {
    uint64_t id = 0;
    std::vector<StepShare> shares;
    int tokens = 0;    // leaving out drafts
    bool cut = false;  // a sequence has ready tokens that it does not take
    bool has_drafts = false;
    size_t draws = 0;
    std::vector<StepHistory> histories;  // until it is launched
    int64_t history_tokens = 0;
  };

  enum class Room { kEnough, kNotForYoungest, kAfterCommit };

  bool has_predictor() const { return options_.speculation == Speculation::kMtp; }
  Room continue_running(Step& step, BatchChanges& changes);
  bool add_share(const std::shared_ptr<Sequence>& sequence, Step& step) const;
  void preempt_youngest();
  void admit_waiting(Step& step, BatchChanges& changes);
  bool take_seat(Sequence& sequence, Step& step);
  void leave_seat(Sequence& sequence);
  void start(Sequence& sequence, int position);
  StepPlan launch(Step step);
  void retire(const StepShare& share, std::span<const ScoredToken> results,
              std::span<const TokenId> proposals, std::vector<RequestUpdate>& updates);
  void remove(Sequence& sequence);

  SchedulerOptions options_;
  CachePools caches_;  // declared before all that holds pages or slots
  std::unordered_map<RequestId, std::shared_ptr<Sequence>> live_;
  std::map<uint64_t, std::shared_ptr<Sequence>> waiting_;  // by arrival
  std::vector<std::shared_ptr<Sequence>> running_;         // oldest first
  std::vector<int> free_seats_;
  std::deque<Step> in_flight_;
  uint64_t arrivals_ = 0;
  uint64_t launched_ = 0;
  bool overlapped_ = false;  // the engine has asked for a step with another in flight
  EngineStats totals_;
};

Scheduler::State::State(SchedulerOptions options)
    : options_(std::move(options)), caches_(options_) {
  LS_CHECK(options_.vocab_size > 0 && options_.max_model_len > 0);
  LS_CHECK(options_.max_sequences > 0 && options_.max_tokens > 0);
  LS_CHECK(options_.max_drafts >= 0 && options_.max_drafts <= kMaxDrafts);
  LS_CHECK(options_.cheap_tokens > 0);
  const int most = most_ruled_sequences(options_.max_sequences, options_.max_tokens);
  for (int seat = std::min(most, kMaxTallySeats); seat > 0; --seat) free_seats_.push_back(seat - 1);
}

Status Scheduler::State::submit(Request request, std::unique_ptr<TokenFilter> filter) {
  const RequestId id = request.id;
  if (live_.contains(id)) return invalid("request ids must be unique; {} is already in use", id);
  LS_TRY(check_request(request, options_.vocab_size, options_.max_model_len));
  if (!request.grammar.empty() && !filter) return invalid("the grammar has not been compiled");
  std::unique_ptr<SequenceRules> rules = SequenceRules::of(request, std::move(filter));
  const auto sequence = std::make_shared<Sequence>(Sequence{
      .progress = SequenceProgress(std::move(request), options_.max_model_len, has_predictor()),
      .rules = std::move(rules),
      .drafter = drafter_for(options_.speculation),
      .arrival = arrivals_++,
  });
  live_.emplace(id, sequence);
  waiting_.emplace(sequence->arrival, sequence);
  return {};
}

GroupOffer Scheduler::State::offer(SequenceProgress& progress) const {
  GroupOffer offer{.requests = static_cast<int>(live_.size()),
                   .cached_tokens = caches_.match(progress)};
  if (offer.requests >= options_.max_sequences) return offer;
  // Those that wait take their pages first.
  int64_t tokens = progress.known();
  for (const auto& entry : waiting_) tokens += entry.second->progress.known();
  const auto length = static_cast<int>(std::min<int64_t>(tokens, INT32_MAX / 2));
  offer.has_room =
      caches_.fits(progress, offer.cached_tokens, length, static_cast<int>(running_.size()));
  return offer;
}

void Scheduler::State::cancel(RequestId id) {
  if (const auto found = live_.find(id); found != live_.end()) remove(*found->second);
}

// May destroy `sequence`.
void Scheduler::State::remove(Sequence& sequence) {
  sequence.ended = true;
  leave_seat(sequence);
  if (sequence.pages) {
    std::erase_if(running_, [&](const auto& other) { return other.get() == &sequence; });
  } else {
    waiting_.erase(sequence.arrival);
  }
  live_.erase(sequence.progress.id());
}

std::optional<StepPlan> Scheduler::State::next(BatchChanges& changes) {
  LS_CHECK(in_flight_.size() < 2);
  if (awaits_commit()) return std::nullopt;
  overlapped_ |= !in_flight_.empty();
  Step step;
  const Room room = continue_running(step, changes);
  if (room == Room::kAfterCommit) return std::nullopt;
  if (room == Room::kEnough) admit_waiting(step, changes);
  if (!step.shares.empty()) return launch(std::move(step));
  LS_CHECK(live_.empty() || !in_flight_.empty());
  return std::nullopt;
}

bool Scheduler::State::awaits_commit() const {
  return !in_flight_.empty() && (has_predictor() || in_flight_.back().has_drafts);
}

// A victim's pages would stay pinned by a step in flight, and that step may itself free enough. So
// preemption waits for it. The youngest has nobody to preempt, and waits with the pages it has.
Scheduler::State::Room Scheduler::State::continue_running(Step& step, BatchChanges& changes) {
  for (size_t i = 0; i < running_.size(); ++i) {
    while (!add_share(running_[i], step)) {
      if (i + 1 == running_.size()) return Room::kNotForYoungest;
      if (!in_flight_.empty()) return Room::kAfterCommit;
      changes.preempted.push_back(running_.back()->progress.id());
      preempt_youngest();
    }
  }
  return Room::kEnough;
}

// Gives the sequence as many tokens as it and the step allow. False if there are no pages for them.
bool Scheduler::State::add_share(const std::shared_ptr<Sequence>& sequence, Step& step) const {
  const SequenceProgress& progress = sequence->progress;
  const int room = std::min(progress.ready(), options_.max_tokens - step.tokens);
  int end = caches_.last_stop(progress, progress.computed() + room);
  if (sequence->state) end = sequence->state->before_second_snapshot(end);
  const int count = end - progress.computed();
  step.cut |= count < progress.ready();
  if (count == 0) return true;
  if (!sequence->pages->grow(end)) return false;
  step.shares.push_back({sequence, end});
  step.tokens += count;
  return true;
}

void Scheduler::State::preempt_youngest() {
  const std::shared_ptr<Sequence> victim = std::move(running_.back());
  running_.pop_back();
  victim->pages.reset();
  victim->state.reset();
  leave_seat(*victim);
  waiting_.emplace(victim->arrival, victim);
  ++totals_.preemptions;
}

// One that cannot have a whole chunk waits, and so do all behind it, so the budget comes to it.
void Scheduler::State::admit_waiting(Step& step, BatchChanges& changes) {
  while (!waiting_.empty() && !step.cut && step.tokens < options_.max_tokens &&
         std::ssize(running_) < options_.max_sequences) {
    const std::shared_ptr<Sequence> sequence = waiting_.begin()->second;
    SequenceProgress& progress = sequence->progress;
    const int position = caches_.match(progress);
    const int room = std::min(progress.known() - position, options_.max_tokens - step.tokens);
    if (caches_.last_stop(progress, position + room) == position) return;
    if (!caches_.fits(progress, position, progress.known(), static_cast<int>(running_.size())))
      return;
    if (!take_seat(*sequence, step)) return;

    waiting_.erase(waiting_.begin());
    running_.push_back(sequence);
    if (!sequence->cached_tokens) changes.started.push_back(progress.id());
    start(*sequence, position);
    const bool has_pages = add_share(sequence, step);
    LS_CHECK(has_pages);
  }
}

// False if the sequence needs a seat, and must wait for one or for a step with room for its
// history.
bool Scheduler::State::take_seat(Sequence& sequence, Step& step) {
  if (!sequence.rules || !sequence.rules->penalised()) return true;
  const SequenceProgress& progress = sequence.progress;
  const int64_t tokens = step.history_tokens + progress.known();
  if (free_seats_.empty()) return false;
  if (tokens > history_capacity(options_.max_model_len, options_.max_tokens)) return false;
  sequence.seat = free_seats_.back();
  sequence.tallied = progress.known();
  free_seats_.pop_back();
  step.histories.push_back({sequence.seat, progress.prompt_length(), progress.tokens()});
  step.history_tokens = tokens;
  return true;
}

// A step in flight may still use the seat, but does so before a later step's history replaces it.
void Scheduler::State::leave_seat(Sequence& sequence) {
  if (sequence.seat >= 0) free_seats_.push_back(std::exchange(sequence.seat, -1));
}

void Scheduler::State::start(Sequence& sequence, int position) {
  const SequenceProgress& progress = sequence.progress;
  caches_.start(sequence, position);
  if (sequence.cached_tokens) return;
  sequence.cached_tokens = std::min(progress.computed(), progress.prompt_length());
  totals_.prefix_hit_tokens += *sequence.cached_tokens;
  if (options_.prefix_caching) totals_.prefix_queried_tokens += progress.prompt_length();
}

// Drafts come last, so they take nothing that a real token could have had.
StepPlan Scheduler::State::launch(Step step) {
  if (options_.speculation != Speculation::kOff) {
    choose_drafts(step.shares, step.tokens, overlapped_, options_);
  }
  step.id = ++launched_;
  StepPlan plan{.id = step.id, .histories = std::move(step.histories)};
  plan.sequences.reserve(step.shares.size());
  for (StepShare& share : step.shares) {
    share.add_to(plan);
    step.has_drafts |= !share.drafts.empty();
  }
  step.draws = plan.draws.size();
  in_flight_.push_back(std::move(step));
  return plan;
}

std::vector<uint32_t> Scheduler::State::masks() {
  LS_CHECK(!in_flight_.empty());
  std::vector<StepShare>& shares = in_flight_.front().shares;
  const size_t words = mask_size(options_.vocab_size);
  size_t count = 0;
  for (const StepShare& share : shares) count += share.masks();
  std::vector<uint32_t> masks(words * count);
  std::span<uint32_t> rest = masks;
  for (StepShare& share : shares) {
    if (!share.masked) continue;
    share.fill(rest.first(words * share.masks()));
    rest = rest.subspan(words * share.masks());
  }
  return masks;
}

std::vector<RequestUpdate> Scheduler::State::commit(uint64_t id, const StepResult& result) {
  LS_CHECK(!in_flight_.empty() && in_flight_.front().id == id);
  const Step step = std::move(in_flight_.front());
  in_flight_.pop_front();
  LS_CHECK(result.tokens.size() == step.draws);
  LS_CHECK(!has_predictor() || result.proposals.size() == step.draws);
  ++totals_.steps;

  std::vector<RequestUpdate> updates;
  size_t first = 0;
  for (const StepShare& share : step.shares) {
    std::span<const TokenId> proposals;
    if (has_predictor()) proposals = std::span(result.proposals).subspan(first, share.draws);
    retire(share, std::span(result.tokens).subspan(first, share.draws), proposals, updates);
    first += share.draws;
  }
  return updates;
}

// Only pages of accepted tokens are published, and a sequence that has ended accepts no draft.
void Scheduler::State::retire(const StepShare& share, std::span<const ScoredToken> results,
                              std::span<const TokenId> proposals,
                              std::vector<RequestUpdate>& updates) {
  Sequence& sequence = *share.sequence;
  const int accepted = sequence.ended ? 0 : share.accepted(results);
  const int end = share.end + accepted;
  RequestUpdate update = sequence.ended ? RequestUpdate{} : share.advance(results, proposals);
  caches_.publish(sequence, end);
  if (sequence.ended) return;

  if (!share.drafts.empty()) {
    sequence.pages->truncate(end);
    ++totals_.draft_runs;
    totals_.drafted_tokens += std::ssize(share.drafts);
    totals_.accepted_drafts += accepted;
  }
  // A step still in flight starts at `end`, and so sees nothing that this releases.
  sequence.pages->slide(end);
  update.cached_tokens = *sequence.cached_tokens;
  if (update.last()) {
    caches_.finish(sequence.progress, end);
    remove(sequence);
  }
  if (update.finish || !results.empty()) updates.push_back(std::move(update));
}

EngineStats Scheduler::State::stats() const {
  EngineStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  caches_.count(stats);
  return stats;
}

Scheduler::Scheduler(SchedulerOptions options)
    : state_(std::make_unique<State>(std::move(options))) {}

Scheduler::~Scheduler() = default;

Status Scheduler::submit(Request request, std::unique_ptr<TokenFilter> filter) {
  return state_->submit(std::move(request), std::move(filter));
}

bool Scheduler::holds(RequestId id) const { return state_->holds(id); }

GroupOffer Scheduler::offer(SequenceProgress& progress) const { return state_->offer(progress); }

void Scheduler::cancel(RequestId id) { state_->cancel(id); }

std::optional<StepPlan> Scheduler::next(BatchChanges* changes) {
  BatchChanges unwanted;
  return state_->next(changes ? *changes : unwanted);
}

bool Scheduler::awaits_commit() const { return state_->awaits_commit(); }

std::vector<uint32_t> Scheduler::masks() { return state_->masks(); }

std::vector<RequestUpdate> Scheduler::commit(uint64_t step, const StepResult& result) {
  return state_->commit(step, result);
}

EngineStats Scheduler::stats() const { return state_->stats(); }

}  // namespace lockstep
