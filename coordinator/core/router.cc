#include "coordinator/core/router.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "base/cache_group.h"

namespace lockstep {
namespace {

// How many requests more than the least loaded replica one may have, and still be chosen for
// holding a request's whole prefix. A part of the prefix earns that part of the lead.
int allowed_lead(int least) { return 4 + least / 4; }

}  // namespace

Router::Router(const ClusterOptions& options, const Replicas& replicas, Commands& commands)
    : options_(options),
      replicas_(replicas),
      commands_(commands),
      room_(2 * options.batch_size()) {}

Result<RequestId> Router::admit(Request request) {
  if (!request.grammar.empty() && !vocabulary_) {
    return invalid("structured output needs the model's tokenizer, and there is none");
  }
  if (queued() >= options_.max_queued) {
    return exhausted("the queue is full: {} requests are waiting; try again later", queued());
  }
  const RequestId id = request.id = ++last_id_;
  requests_.emplace(id, Entry{RequestRecord(std::move(request), options_.engine.numerics,
                                            loads_.shortest_context())});
  queue_.insert(id);
  changed_ = true;
  return id;
}

void Router::cancel(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (const Epoch epoch = found->second.epoch; epoch != kNoEpoch) {
    commands_.sends.emplace_back(replicas_.at(epoch).leader(), Cancel{epoch, id});
  }
  forget(id);
}

void Router::relay(Epoch epoch, RequestUpdate update) {
  const auto found = requests_.find(update.id);
  if (found == requests_.end() || found->second.epoch != epoch) return;
  found->second.record.absorb(update);
  if (update.last()) {
    forget(update.id);
  } else if (update.prompt.empty() && update.output.empty()) {
    return;
  }
  commands_.updates.push_back(std::move(update));
}

void Router::recall(Epoch epoch) {
  const std::optional<Load> load = loads_.erase(epoch);
  if (!load) return;
  prefixes_.forget(epoch);
  changed_ = true;
  if (load->reserved_for) requests_.at(*load->reserved_for).reserved = kNoEpoch;

  // A replica admits in the order sent, so the requests behind its first batch were only waiting.
  // One that was told to stop did not die of a request.
  int to_blame = load->kind.leaving ? 0 : options_.batch_size();
  int replayed = 0;
  for (const RequestId id : load->requests) {
    Entry& entry = requests_.at(id);
    entry.epoch = kNoEpoch;
    entry.replayed = true;
    if (to_blame-- > 0 && ++entry.deaths == kMaxDeaths) {
      fail(id, internal_error("{} workers died while running this request, the last while it ran "
                              "alone",
                              kMaxDeaths)
                   .value());
      continue;
    }
    (entry.deaths == kMaxDeaths - 1 ? suspects_ : queue_).insert(id);
    ++replayed;
  }
  if (replayed == 0) return;
  commands_.notices.push_back(
      {Notice::Kind::kReplaying,
       fmt::format("{} request(s) of epoch {} will continue on another replica", replayed, epoch)});
}

void Router::route() {
  for (const auto& [epoch, replica] : replicas_) {
    if (!replica.loaded() || !loads_.update(replica)) continue;
    changed_ = true;
    // A request that was waiting for this replica to empty would hold up its leaving.
    const std::optional<RequestId> suspect = loads_.find(epoch)->reserved_for;
    if (suspect && suspects_.contains(*suspect)) release(requests_.at(*suspect));
  }
  dispatch();
}

// In this order, a replica that has just run one suspect takes its fill of the queue before it is
// reserved for the next. So neither part of the queue starves the other.
void Router::dispatch() {
  if (!std::exchange(changed_, false)) return;
  dispatch_queue();
  dispatch_suspects();
}

void Router::expire(Instant now) {
  std::vector<RequestId> expired;
  awaited_family_.reset();
  for (const std::set<RequestId>* part : {&queue_, &suspects_}) {
    for (const RequestId id : *part) {
      Entry& entry = requests_.at(id);
      if (loads_.can_meet(entry.record.needs())) {
        entry.stranded_since.reset();
        continue;
      }
      if (!entry.stranded_since) entry.stranded_since = now;
      if (now - *entry.stranded_since >= options_.failover_timeout) {
        expired.push_back(id);
      } else if (!awaited_family_) {
        awaited_family_ = entry.record.needs().family;
      }
    }
  }
  for (const RequestId id : expired) {
    fail(id, unavailable("a worker was lost, and none that could continue the request came "
                         "within {} s",
                         std::chrono::duration<double>(options_.failover_timeout).count())
                 .value());
  }
}

size_t Router::load(Epoch epoch) const {
  const Load* const load = loads_.find(epoch);
  return load ? load->requests.size() : 0;
}

void Router::dispatch_queue() {
  for (auto next = queue_.begin(); next != queue_.end() && loads_.any_below(room_);) {
    const RequestId id = *next++;
    const Entry& entry = requests_.at(id);
    const Needs& needs = entry.record.needs();
    if (const Load* const least = loads_.least(needs); least && least->size() < room_) {
      const std::vector<PrefixMark> marks = marks_of(entry.record);
      queue_.erase(id);
      start(id, prefer_cached(*least, entry.record, marks), marks);
    } else if (!entry.replayed && loads_.can_meet(needs)) {
      return;  // the new requests behind it are waiting for the same replicas
    }
  }
}

void Router::dispatch_suspects() {
  for (auto next = suspects_.begin(); next != suspects_.end();) {
    const RequestId id = *next++;
    Entry& entry = requests_.at(id);
    if (entry.reserved == kNoEpoch) {
      const Load* const least = loads_.least_to_reserve(entry.record.needs());
      if (!least) continue;
      entry.reserved = least->epoch;
      loads_.reserve(entry.reserved, id);
    }
    if (const Load& load = *loads_.find(entry.reserved); load.requests.empty()) {
      suspects_.erase(id);
      start(id, load, marks_of(entry.record));
    }
  }
}

// The replica with the longest of the prefixes, among those not much busier than `least`.
const Router::Load& Router::prefer_cached(const Load& least, const RequestRecord& record,
                                          std::span<const PrefixMark> marks) const {
  if (!record.can_use_cache()) return least;
  // No prefix is worth waiting for a place in a batch, when another batch has one.
  const int batch = options_.batch_size();
  const int most = (least.size() < batch ? batch : room_) - 1;
  for (const PrefixMark& mark : marks | std::views::reverse) {
    const int64_t lead = int64_t{allowed_lead(least.size())} * mark.pages / marks.back().pages;
    const Load* best = nullptr;
    for (const Epoch epoch : prefixes_.holders(mark)) {
      if (epoch == kNoEpoch) break;
      const Load& holder = *loads_.find(epoch);
      if (holder.size() > std::min<int64_t>(least.size() + lead, most)) continue;
      if (!ReplicaLoads::can_replace(holder, least, record.needs())) continue;
      if (!best || holder.size() < best->size()) best = &holder;
    }
    if (best) return *best;
  }
  return least;
}

void Router::start(RequestId id, const Load& load, std::span<const PrefixMark> marks) {
  Entry& entry = requests_.at(id);
  entry.epoch = load.epoch;
  entry.stranded_since.reset();
  loads_.add(load.epoch, id);
  remember(load.epoch, marks);
  const WorkerId leader = replicas_.at(load.epoch).leader();
  Request request = entry.record.start_on(load.kind.family, load.kind.context);
  if (!request.grammar.empty() && have_vocabulary_.insert(leader).second) {
    commands_.sends.emplace_back(leader, UseVocabulary{vocabulary_});
  }
  commands_.sends.emplace_back(leader, Submit{load.epoch, std::move(request)});
}

std::vector<PrefixMark> Router::marks_of(const RequestRecord& record) const {
  if (!options_.engine.enable_prefix_caching || options_.replicas == 1) return {};
  return prefix_marks(record.tokens(), record.cache_salt());
}

// Until its first report, all that is known of a replica's cache is that it holds one context.
void Router::remember(Epoch epoch, std::span<const PrefixMark> marks) {
  if (marks.empty()) return;
  const Replica& replica = replicas_.at(epoch);
  const int64_t context_pages = replica.info->max_model_len / kPageTokens;
  prefixes_.note(epoch, std::max(replica.stats.pages, context_pages), marks);
}

void Router::release(Entry& entry) {
  if (entry.reserved != kNoEpoch) loads_.reserve(std::exchange(entry.reserved, kNoEpoch), {});
}

void Router::fail(RequestId id, Error error) {
  commands_.updates.push_back({.id = id, .error = std::move(error)});
  forget(id);
}

void Router::forget(RequestId id) {
  Entry& entry = requests_.at(id);
  if (entry.epoch == kNoEpoch) {
    queue_.erase(id);
    suspects_.erase(id);
  } else {
    loads_.remove(entry.epoch, id);
    // A conversation's next turn begins with this one's output.
    remember(entry.epoch, marks_of(entry.record));
  }
  release(entry);
  requests_.erase(id);
  changed_ = true;
}

}  // namespace lockstep
