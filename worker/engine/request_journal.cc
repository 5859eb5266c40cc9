#include "worker/engine/request_journal.h"

#include "system/log.h"

namespace lockstep {
namespace {

double in_seconds(RequestJournal::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

RequestJournal::~RequestJournal() {
  while (!entries_.empty()) close(entries_.begin(), "ended with its replica");
}

void RequestJournal::arrived(const Request& request, Clock::time_point when) {
  entries_.try_emplace(request.id, Entry{request.log_id, when});
  log_debug.about(request.log_id, "sequence {} arrived with {} prompt tokens and {} generated",
                  request.id, request.prompt.size(), request.output.size());
}

void RequestJournal::launched(const BatchChanges& changes, Clock::time_point when) {
  for (const RequestId id : changes.preempted) {
    Entry& entry = entries_[id];
    ++entry.preemptions;
    log_debug.about(entry.log_id, "sequence {} was preempted, as the KV cache is full", id);
  }
  for (const RequestId id : changes.started) entries_[id].start = when;
}

void RequestJournal::cancelled(RequestId id) {
  if (const auto open = entries_.find(id); open != entries_.end()) close(open, "was cancelled");
}

void RequestJournal::report(std::span<RequestUpdate> updates) {
  for (RequestUpdate& update : updates) {
    const auto open = entries_.find(update.id);
    if (open == entries_.end()) continue;
    Entry& entry = open->second;
    entry.generated += std::ssize(update.output);
    if (entry.start && !entry.reported) {
      entry.reported = true;
      update.ran_for = duration_cast<std::chrono::microseconds>(Clock::now() - *entry.start);
    }
    // An error's message may quote the request.
    if (update.last()) close(open, update.error ? "failed" : "finished");
  }
}

void RequestJournal::close(Entries::iterator open, std::string_view ending) {
  const auto& [id, entry] = *open;
  const Clock::time_point now = Clock::now();
  if (!entry.log_id.empty()) {
    log_info.about(entry.log_id,
                   "sequence {} {} after {:.3f} s: {:.3f} s waiting, {} generated, {} preemptions",
                   id, ending, in_seconds(now - entry.arrival),
                   in_seconds(entry.start.value_or(now) - entry.arrival), entry.generated,
                   entry.preemptions);
  }
  entries_.erase(open);
}

}  // namespace lockstep
