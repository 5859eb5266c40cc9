#pragma once

#include <optional>
#include <vector>

#include "worker/schedule/prompt_trail.h"
#include "worker/schedule/scheduler.h"
#include "worker/schedule/step_share.h"

namespace lockstep {

// All the caches of one attention group: a pool of pages for each cache group, and any slots of
// recurrent state. It says where a sequence can resume, and gives it its part of each.
class CachePools {
 public:
  explicit CachePools(const SchedulerOptions& options);

  // The most tokens of a waiting sequence after which every cache can resume it.
  int match(SequenceProgress& progress) const;

  // Whether it can resume at such a `position`, compute `length` tokens in all, and leave each of
  // the `running` sequences a page to grow into. Admitting it with less would only get it
  // preempted.
  bool fits(SequenceProgress& progress, int position, int length, int running) const;

  // Gives it its caches, and resumes it there. This must outlive them.
  void start(ScheduledSequence& sequence, int position);

  // The last position up to `end` at which a step may leave the sequence.
  int last_stop(const SequenceProgress& progress, int end) const;

  // A step of the sequence has retired. What it computed up to `end` may now be matched.
  void publish(ScheduledSequence& sequence, int end) const;

  // The sequence has finished with `end` tokens published, where its conversation may go on.
  void finish(SequenceProgress& progress, int end);

  // Adds to the gauges, in which a slot of state counts as a page.
  void count(EngineStats& stats) const;

 private:
  int match_pages(SequenceProgress& progress, int limit) const;
  std::optional<PageKey> snapshot_key(SequenceProgress& progress, int position) const;
  std::vector<SequenceState::Border> wanted_snapshots(SequenceProgress& progress, int position);
  std::vector<int> likely_stops(SequenceProgress& progress) const;

  bool prefix_caching_;
  int max_step_tokens_;
  std::vector<PagePool> pages_;
  // Set if there are windowed pools beside this one, which has no window. They are far smaller, and
  // every token passes through them, so they favour the places where sequences will resume.
  const PagePool* whole_ = nullptr;
  std::optional<StatePool> states_;
  std::optional<PromptTrail> trail_;  // if there are snapshots
  int chunk_ = 0;
  int stride_ = 0;  // between the borders at which every cache can resume
};

}  // namespace lockstep
