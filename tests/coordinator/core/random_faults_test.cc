#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <random>

#include "tests/coordinator/core/cluster_fixture.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxNumSeqs = 2;
constexpr int kMaxQueued = 6;

// Depends on the family, so that a stream continued on the wrong one shows.
TokenId token_at(int family, const Request& request, size_t position) {
  return static_cast<TokenId>((request.sampling.seed * 100 + position) * 2 + family);
}

// A worker, with the messages under way in each direction.
struct FakeWorker {
  struct Run {
    Request request;
    size_t scored = 0;
  };

  int family = 0;
  bool frozen = false;
  Epoch epoch = kNoEpoch;
  std::deque<CoordinatorMessage> inbox;
  std::deque<WorkerMessage> outbox;
  std::map<RequestId, Run> runs;

  // False once dismissed.
  bool read() {
    const CoordinatorMessage message = inbox.front();
    inbox.pop_front();
    if (const auto* assign = std::get_if<Assign>(&message)) {
      epoch = assign->epoch;
      outbox.emplace_back(Loaded{epoch});
    } else if (std::holds_alternative<Start>(message)) {
      outbox.emplace_back(Ready{epoch, {.max_model_len = 100}});
    } else if (const auto* submit = std::get_if<Submit>(&message)) {
      EXPECT_EQ(submit->epoch, epoch);
      EXPECT_TRUE(runs.emplace(submit->request.id, Run{submit->request}).second);
      EXPECT_LE(runs.size(), 2 * kMaxNumSeqs);
    } else if (const auto* cancel = std::get_if<Cancel>(&message)) {
      runs.erase(cancel->id);
    }
    return !std::holds_alternative<Dismiss>(message);
  }

  // Scores the prompt in chunks of `chunk`, which differs from one run to the next.
  void step(size_t chunk) {
    Report progress{epoch};
    for (auto& [id, run] : runs) {
      Request& request = run.request;
      RequestUpdate& update = progress.report.updates.emplace_back(RequestUpdate{id});
      const size_t scores = request.score_prompt ? request.prompt.size() - 1 : 0;
      while (run.scored < scores && update.prompt.size() < chunk) {
        update.prompt.push_back({request.prompt[++run.scored]});
      }
      if (run.scored < scores) continue;
      if (std::ssize(request.output) < request.max_tokens) {
        request.output.push_back(token_at(family, request, request.output.size()));
        update.output.push_back({request.output.back()});
      }
      if (std::ssize(request.output) == request.max_tokens) update.finish = Finish::kLength;
    }
    for (const RequestUpdate& update : progress.report.updates) {
      if (update.last()) runs.erase(update.id);
    }
    outbox.emplace_back(std::move(progress));
  }
};

struct Client {
  Request request;
  std::vector<TokenId> scored;
  std::vector<TokenId> output;
};

struct Tally {
  int finished = 0;
  int failed = 0;
  int replays = 0;
};

class World {
 public:
  World(uint64_t seed, Tally& tally)
      : random_(seed),
        tally_(tally),
        cluster_({.build = "ours",
                  .engine = {.max_num_seqs = kMaxNumSeqs},
                  .replicas = 1 + below(3),
                  .max_queued = kMaxQueued,
                  .heartbeat_timeout = 2s,
                  .failover_timeout = 3s}) {
    cluster_.set_model("model", kSmallSpec);
  }

  void disturb() {
    const int dice = below(100);
    if (dice < 40) submit();
    if (dice == 40 && !clients_.empty()) cancel(any(clients_)->first);
    if (dice > 85 && workers_.size() < 4) add_worker();
    if (workers_.empty()) return;
    const auto worker = any(workers_);
    if (dice == 41) worker->second.frozen = true;
    if (dice == 42) worker->second.outbox.emplace_back(Leaving{});
    if (dice == 43) worker->second.outbox.emplace_back(Failed{});
    if (dice == 44 || dice == 45) kill(worker->first);
  }

  void advance() {
    std::vector<WorkerId> ids;
    for (const auto& [id, worker] : workers_) ids.push_back(id);
    for (const WorkerId id : ids) run_worker(id);
    cluster_.tick(now_ += 100ms);
    execute();
    EXPECT_EQ(cluster_.live_requests(), std::ssize(clients_));
  }

  bool idle() const { return clients_.empty(); }

 private:
  int below(int bound) { return static_cast<int>(random_() % bound); }

  template <class Map>
  typename Map::iterator any(Map& map) {
    return std::next(map.begin(), below(static_cast<int>(map.size())));
  }

  void submit() {
    Request request{.max_tokens = below(12), .sampling = {.seed = random_() % 1000}};
    for (int length = 1 + below(12); length > 0; --length) request.prompt.push_back(length);
    request.score_prompt = request.max_tokens == 0 || below(2) == 0;
    const ClusterView view = cluster_.view();
    const bool admitting = view.ready || cluster_.admitting();
    const Result<RequestId> id = cluster_.submit(request);
    EXPECT_EQ(id.has_value(), admitting && view.queued < kMaxQueued);
    if (id) clients_[*id] = {request};
    execute();
  }

  void cancel(RequestId id) {
    cluster_.cancel(id);
    clients_.erase(id);
    execute();
  }

  void add_worker() {
    FakeWorker& worker = workers_[cluster_.connect(now_)];
    worker.family = below(4) == 0;
    worker.outbox.emplace_back(hello_of(std::to_string(worker.family)));
  }

  void kill(WorkerId id) {
    workers_.erase(id);
    cluster_.disconnect(id);
    execute();
  }

  void run_worker(WorkerId id) {
    FakeWorker& worker = workers_.at(id);
    if (worker.frozen) return;
    for (int n = below(5); n > 0 && !worker.inbox.empty(); --n) {
      if (!worker.read()) return kill(id);
    }
    worker.step(1 + below(4));
    for (int n = below(5); n > 0 && !worker.outbox.empty(); --n) {
      cluster_.receive(id, worker.outbox.front(), now_);
      worker.outbox.pop_front();
      execute();
    }
  }

  void execute() {
    Commands commands = cluster_.take_commands();
    for (Outgoing& send : commands.sends) workers_.at(send.worker).inbox.push_back(send.message);
    for (const RequestUpdate& update : commands.updates) deliver(update);
    for (const Notice& notice : commands.notices) {
      tally_.replays += notice.kind == Notice::Kind::kReplaying;
    }
    // What a dropped worker had under way still arrives, and must be ignored.
    for (const WorkerId id : commands.disconnects) {
      FakeWorker& worker = workers_.at(id);
      worker.step(1);
      for (const WorkerMessage& message : worker.outbox) cluster_.receive(id, message, now_);
      workers_.erase(id);
    }
  }

  void deliver(const RequestUpdate& update) {
    ASSERT_TRUE(clients_.contains(update.id)) << "an update after the last, or after a cancel";
    auto& [request, scored, output] = clients_.at(update.id);
    for (const ScoredToken& token : update.prompt) {
      scored.push_back(token.id);
      EXPECT_EQ(token.id, request.prompt.at(scored.size()));
    }
    for (const ScoredToken& token : update.output) {
      output.push_back(token.id);
      EXPECT_EQ(token.id, token_at(output[0] % 2, request, output.size() - 1));
    }
    if (update.finish) {
      EXPECT_EQ(std::ssize(output), request.max_tokens);
      EXPECT_EQ(scored.size(), request.score_prompt ? request.prompt.size() - 1 : 0);
    }
    tally_.finished += update.finish.has_value();
    tally_.failed += update.error.has_value();
    if (update.last()) clients_.erase(update.id);
  }

  std::mt19937_64 random_;
  Tally& tally_;
  Cluster cluster_;
  Instant now_{};
  std::map<WorkerId, FakeWorker> workers_;
  std::map<RequestId, Client> clients_;
};

TEST(RandomFaults, NoTokenIsLostOrRepeatedAndEveryRequestEnds) {
  Tally tally;
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    World world(seed, tally);
    for (int round = 0; round < 300; ++round) {
      world.disturb();
      world.advance();
    }
    for (int round = 0; round < 1000 && !world.idle(); ++round) world.advance();
    EXPECT_TRUE(world.idle());
  }
  // The faults were met, and most requests came through them.
  EXPECT_GT(tally.replays, 100);
  EXPECT_GT(tally.failed, 0);
  EXPECT_GT(tally.finished, 2 * tally.failed);
}

}  // namespace
}  // namespace lockstep
