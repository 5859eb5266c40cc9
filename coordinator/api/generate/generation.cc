#include "coordinator/api/generate/generation.h"

#include <algorithm>
#include <utility>

#include "coordinator/api/generate/limits.h"
#include "system/log.h"

namespace lockstep {
namespace {

Outcome outcome_of(ErrorCode code, bool submitted) {
  if (code == ErrorCode::kInvalid || code == ErrorCode::kNotFound) return Outcome::kInvalid;
  return submitted || code == ErrorCode::kInternal ? Outcome::kFailed : Outcome::kRefused;
}

// Refusals cost a client nothing, and so could flood the log.
LogLevel log_level_of(Outcome outcome) {
  if (outcome == Outcome::kInvalid || outcome == Outcome::kRefused) return LogLevel::kDebug;
  return outcome == Outcome::kFailed ? LogLevel::kWarning : LogLevel::kInfo;
}

Error overflow(bool stream) {
  if (stream) {
    return exhausted("the client left more than {} tokens and logprobs unread", kMaxUnsentEntries)
        .value();
  }
  return invalid("the reply has more than {} tokens and logprobs: stream it, or ask for less",
                 kMaxUnsentEntries)
      .value();
}

}  // namespace

Generation::Generation(Dispatcher& dispatcher, ApiMetrics& metrics, Wake wake, std::string id)
    : dispatcher_(dispatcher), metrics_(metrics), wake_(std::move(wake)), id_(std::move(id)) {}

Generation::~Generation() {
  if (!ended_) end(Outcome::kCancelled);
  for (const Slot& slot : slots_) {
    if (slot.id) dispatcher_.cancel(*slot.id);
  }
}

void Generation::begin(GenerationPlan plan) {
  const int choices = plan.choices();
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    plan_ = std::make_shared<const GenerationPlan>(std::move(plan));
    begun_at_ = Clock::now();
    slots_.reserve(choices);
    for (int index = 0; index < choices; ++index) slots_.push_back({Choice(*plan_, index)});
    for (const Prompt& prompt : plan_->prompts) usage_.prompt_tokens += std::ssize(prompt.ids);
    unfinished_ = choices;
    log_debug.about(id_, "submitting {} choice(s), of {} prompt tokens", choices,
                    usage_.prompt_tokens);
  }
  for (int index = 0; index < choices; ++index) {
    if (!submit(index)) return;
  }
  const std::lock_guard lock(mutex_);
  submitted_ = true;
  signal();
}

// The dispatcher is never called under our lock, which its threads take in on_update().
bool Generation::submit(int index) {
  auto sink = [weak = weak_from_this(), index](RequestUpdate update) {
    if (const auto self = weak.lock()) self->on_update(index, std::move(update));
  };
  Request request = plan_->request_for(index);
  request.log_id = id_;
  const Result<RequestId> id = dispatcher_.submit(std::move(request), std::move(sink));
  if (!id) {
    fail(id.error());
    return false;
  }
  std::unique_lock lock(mutex_);
  if (error_) {
    lock.unlock();
    dispatcher_.cancel(*id);
    return false;
  }
  if (!slots_[index].choice.finished()) slots_[index].id = *id;
  return true;
}

void Generation::fail(Error error) {
  std::vector<RequestId> live;
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    error_ = std::move(error);
    end(outcome_of(error_->code, submitted_));
    for (Slot& slot : slots_) {
      if (const auto id = std::exchange(slot.id, std::nullopt)) live.push_back(*id);
    }
    signal();
  }
  for (const RequestId id : live) dispatcher_.cancel(id);
}

bool Generation::ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void Generation::on_update(int index, RequestUpdate update) {
  const RequestId id = update.id;
  const bool last = update.last();
  std::optional<Error> error = std::move(update.error);

  std::unique_lock lock(mutex_);
  const Choice& choice = slots_[index].choice;
  if (ended_ || choice.finished()) return;
  if (!error || !update.output.empty()) absorb(index, std::move(update));
  const bool finished = choice.finished();
  if (finished) error.reset();
  if (!error && !ended_ && unsent_entries_ > kMaxUnsentEntries) {
    error = overflow(plan_->options.stream);
  }
  if (!error) signal();
  lock.unlock();

  if (finished && !last) dispatcher_.cancel(id);  // a stop string, which the engine cannot see
  if (error) fail(std::move(*error));
}

void Generation::absorb(int index, RequestUpdate update) {
  Slot& slot = slots_[index];
  if (update.ran_for) note_run(slot, index, *update.ran_for);
  if (index % plan_->options.n == 0) count_prompt(slot, index, update.cached_tokens);
  unsent_entries_ += (std::ssize(update.prompt) + std::ssize(update.output)) *
                     (1 + plan_->options.logprobs.value_or(0));
  const bool had_news = slot.choice.has_news();
  count_output(slot, slot.choice.add(std::move(update)));
  if (!had_news && slot.choice.has_news()) with_news_.push_back(index);
  if (slot.choice.finished()) {
    slot.id.reset();
    if (--unfinished_ == 0) end(Outcome::kCompleted);
  }
}

// The wait is what the replica's own work leaves of the whole, so no two hosts' clocks are
// compared.
void Generation::note_run(Slot& slot, int index, Clock::duration ran_for) {
  if (std::exchange(slot.has_run, true)) {
    return log_info.about(id_, "choice {} was replayed, and goes on", index);
  }
  metrics_.time_queue(std::max(Clock::now() - begun_at_ - ran_for, Clock::duration::zero()));
}

void Generation::count_prompt(Slot& slot, int index, int cached_tokens) {
  if (!std::exchange(slot.prompt_counted, true)) {
    metrics_.count_prompt_tokens(std::ssize(plan_->prompt_of(index).ids));
  }
  if (slot.cached_tokens == 0 && cached_tokens > 0) {
    slot.cached_tokens = cached_tokens;
    usage_.cached_tokens += cached_tokens;
    metrics_.count_cached_tokens(cached_tokens);
  }
}

void Generation::count_output(Slot& slot, int tokens) {
  if (tokens == 0) return;
  usage_.completion_tokens += tokens;
  metrics_.count_generated_tokens(tokens);
  const auto now = Clock::now();
  if (const auto before = std::exchange(slot.last_token_at, now)) {
    // Tokens that come together share their wait, so that the histogram counts each of them.
    for (int i = 0; i < tokens; ++i) metrics_.time_next_token((now - *before) / tokens);
  } else {
    metrics_.time_first_token(now - arrival_);
  }
}

void Generation::end(Outcome outcome) {
  ended_ = true;
  const ApiMetrics::Seconds duration = Clock::now() - arrival_;
  metrics_.count_request(outcome, duration);
  const LogLevel level = log_level_of(outcome);
  if (!is_logged(level)) return;
  // The reason for a refusal may quote the request.
  const bool tells_why = outcome == Outcome::kFailed && error_;
  write_log(level,
            fmt::format("{} after {:.3f} s: {} prompt tokens, {} cached, {} generated{}{}",
                        name_of(outcome), duration.count(), usage_.prompt_tokens,
                        usage_.cached_tokens, usage_.completion_tokens, tells_why ? "; " : "",
                        tells_why ? error_->message : ""),
            id_);
}

void Generation::signal() {
  const bool news =
      error_ || (submitted_ && !with_news_.empty() && (ended_ || plan_->options.stream));
  if (news && !std::exchange(signalled_, true)) wake_();
}

std::optional<AnswerProgress> Generation::take() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(signalled_, false)) return std::nullopt;
  AnswerProgress progress{.plan = plan_,
                          .usage = usage_,
                          .entries = std::exchange(unsent_entries_, 0),
                          .last = ended_,
                          .error = error_};
  if (submitted_) {
    std::ranges::sort(with_news_);
    for (const int index : with_news_) progress.choices.push_back(slots_[index].choice.take());
    with_news_.clear();
  }
  return progress;
}

}  // namespace lockstep
