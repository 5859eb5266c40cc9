#include "worker/schedule/cache_pools.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/check.h"
#include "base/range.h"
#include "worker/schedule/prefix_match.h"

namespace lockstep {

CachePools::CachePools(const SchedulerOptions& options)
    : prefix_caching_(options.prefix_caching), max_step_tokens_(options.max_tokens) {
  LS_CHECK(!options.groups.empty() || options.states);
  for (const CacheGroup& group : options.groups) {
    LS_CHECK(group.window >= 0);
    LS_CHECK(group.pages >= pages_to_serve(group.window, options.max_model_len, max_step_tokens_));
    pages_.emplace_back(group);
  }
  const auto whole = std::ranges::find(pages_, 0, &PagePool::window);
  if (prefix_caching_ && pages_.size() > 1 && whole != pages_.end()) whole_ = &*whole;
  if (!options.states) return;
  chunk_ = options.states->chunk;
  LS_CHECK(chunk_ > 0 && chunk_ <= max_step_tokens_ && options.states->slots > 0);
  LS_CHECK(options.speculation == Speculation::kOff);  // a state cannot take back a draft
  states_.emplace(options.states->slots);
  stride_ = pages_.empty() ? chunk_ : std::lcm(chunk_, kPageTokens);
  if (prefix_caching_) trail_.emplace();
}

int CachePools::match_pages(SequenceProgress& progress, int limit) const {
  if (pages_.empty()) return limit;
  return static_cast<int>(match_prefix(pages_, progress.keys(limit)).size()) * kPageTokens;
}

// A snapshot is a prompt's, so it cannot stand for a replay's output, even of the same tokens.
int CachePools::match(SequenceProgress& progress) const {
  if (!prefix_caching_) return 0;
  if (!states_) return match_pages(progress, progress.reusable());
  for (int limit = std::min(progress.reusable(), progress.prompt_length());;) {
    const int snapshot = states_->match(progress.border_keys(stride_, limit)) * stride_;
    limit = match_pages(progress, snapshot);
    if (limit == snapshot) return snapshot;
  }
}

std::optional<PageKey> CachePools::snapshot_key(SequenceProgress& progress, int position) const {
  if (position == 0) return std::nullopt;
  return progress.border_keys(stride_, position).back();
}

bool CachePools::fits(SequenceProgress& progress, int position, int length, int running) const {
  if (states_) {
    const std::optional<PageKey> key = snapshot_key(progress, position);
    const bool takes_two = key && states_->is_idle(states_->find(*key).value());
    if (states_->idle() < (takes_two ? 2 : 1)) return false;
  }
  const std::span<const PageKey> prefix = progress.keys(position);
  const int fresh = ceil_div(length, kPageTokens) - static_cast<int>(prefix.size());
  return std::ranges::all_of(pages_, [&](const PagePool& pool) {
    const int most = pages_to_serve(pool.window(), length, max_step_tokens_);
    return std::min(fresh + idle_pages_in_prefix(pool, prefix), most) + running <= pool.idle();
  });
}

// Where the prompt leaves the earlier ones, as more are likely to, and where a repeat of it or the
// conversation's next turn can resume. Its last token is always computed.
std::vector<SequenceState::Border> CachePools::wanted_snapshots(SequenceProgress& progress,
                                                                int position) {
  if (!trail_) return {};
  const auto keys = progress.border_keys(stride_, progress.prompt_length() - 1);
  std::vector<SequenceState::Border> wanted;
  for (const int count : std::set{trail_->follow(keys), static_cast<int>(keys.size())}) {
    if (count * stride_ > position) wanted.push_back({count * stride_, keys[count - 1]});
  }
  return wanted;
}

// In pages, the same two places as for snapshots.
std::vector<int> CachePools::likely_stops(SequenceProgress& progress) const {
  if (!whole_) return {};
  const auto keys = progress.keys(progress.prompt_length() - 1);
  return {static_cast<int>(match_prefix({whole_, 1}, keys).size()), static_cast<int>(keys.size())};
}

void CachePools::start(ScheduledSequence& sequence, int position) {
  SequenceProgress& progress = sequence.progress;
  std::vector<int> stops = likely_stops(progress);
  const std::span<const PageKey> prefix = progress.keys(position);
  if (whole_) favour_window(pages_, prefix);
  sequence.pages = std::make_unique<SequencePages>(pages_, prefix, std::move(stops));
  if (states_) {
    sequence.state = std::make_unique<SequenceState>(*states_, chunk_, progress.prompt_length(),
                                                     snapshot_key(progress, position),
                                                     wanted_snapshots(progress, position));
  }
  progress.resume(position);
}

int CachePools::last_stop(const SequenceProgress& progress, int end) const {
  return states_ && end < progress.prompt_length() ? end - end % chunk_ : end;
}

// Beside recurrent layers, a page's bits too depend on whether its tokens were a prompt's.
void CachePools::publish(ScheduledSequence& sequence, int end) const {
  if (states_) {
    sequence.state->retire(end);
    end = std::min(end, sequence.progress.prompt_length() / chunk_ * chunk_);
  }
  if (prefix_caching_) sequence.pages->publish(sequence.progress.keys(end));
}

void CachePools::finish(SequenceProgress& progress, int end) {
  if (whole_) favour_window(pages_, progress.keys(end));
}

void CachePools::count(EngineStats& stats) const {
  const auto add = [&](const auto& pool) {
    stats.pages += pool.size();
    stats.pages_in_use += pool.size() - pool.idle();
  };
  for (const PagePool& pool : pages_) add(pool);
  if (states_) add(*states_);
}

}  // namespace lockstep
