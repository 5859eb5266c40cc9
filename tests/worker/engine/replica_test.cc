// Whole replicas: the production ranks, as threads of one process, over the ucx transport.

#include <condition_variable>
#include <future>
#include <thread>

#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/small_model.h"
#include "worker/engine/open_device.h"
#include "worker/engine/rank_messages.h"
#include "worker/engine/replica_rank.h"

namespace lockstep {
namespace {

using Answers = std::map<RequestId, Answer>;

class LocalReplica {
 public:
  LocalReplica(const std::string& device, int size, EngineOptions options = small_options(),
               const std::vector<int>& shares = {}) {
    options.transport = Transport::kUcx;
    for (int rank = 0; rank < size; ++rank) {
      Backend& backend = *backends_.emplace_back(must(open_device(device, 1)));
      models_.push_back(must(load_model(small_spec(), *dummy_weights(backend), options, backend,
                                        {rank, size}, shares)));
    }
    form();
  }

  // Begins a new epoch on the same weights.
  void form() {
    for (const auto& rank : ranks) rank->abort();
    ranks.clear();
    std::vector<std::string> addresses;
    for (size_t i = 0; i < models_.size(); ++i) {
      addresses.push_back(
          ranks.emplace_back(must(open_rank(models_[i], *backends_[i])))->address());
    }
    answers_.clear();
    failure_.reset();
    const Rank::Listener listener{[this](const EngineReport& report) { note(report, {}); },
                                  [this](const Error& error) { note({}, error); }};
    std::vector<std::future<Result<EngineInfo>>> starts;
    for (const auto& rank : ranks) {
      starts.push_back(
          std::async(std::launch::async, [&] { return rank->start(addresses, listener); }));
    }
    for (auto& start : starts) must(start.get());
  }

  Answers serve(const std::vector<Request>& requests) {
    std::unique_lock lock(mutex_);
    answers_.clear();
    ended_ = 0;
    for (const Request& request : requests) ranks[0]->submit(request);
    changed_.wait(lock, [&] { return failure_ || ended_ == requests.size(); });
    if (failure_) throw std::runtime_error(failure_->message);
    return answers_;
  }

 private:
  void note(const EngineReport& report, const std::optional<Error>& failure) {
    const std::lock_guard lock(mutex_);
    if (failure) failure_ = failure;
    for (const RequestUpdate& update : report.updates) {
      answers_[update.id].add(update);
      ended_ += update.last();
    }
    changed_.notify_all();
  }

  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<LoadedModel> models_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Answers answers_;
  size_t ended_ = 0;
  std::optional<Error> failure_;

 public:
  std::vector<std::unique_ptr<Rank>> ranks;  // last, as they use all of the above
};

class Replicas : public OnEachDevice {
 protected:
  static std::vector<Request> greedy(std::vector<Request> requests) {
    for (Request& request : requests) {
      request.sampling.temperature = 0;
      request.logprobs.reset();
    }
    return requests;
  }

  void expect_as_alone(LocalReplica& replica, const std::vector<Request>& requests) const {
    const Answers answers = replica.serve(requests);
    const Served alone = serve(small_options(), backend(), {requests});
    for (const auto& [id, expected] : alone.answers) {
      EXPECT_EQ(answers.at(id).output, expected.output) << replica.ranks.size() << " ranks";
    }
  }
};

// On a GPU the leader also launches each step before it has read the tokens of the one before.
TEST_P(Replicas, AnyNumberOfRanksGivesTheSameBits) {
  for (const int size : {1, 2, 3, 4}) {
    LocalReplica replica(GetParam(), size);
    expect_as_alone(replica, crowd(6, 10));
    expect_as_alone(replica, greedy(crowd(6, 10)));
  }
}

TEST_P(Replicas, UnevenSharesGiveTheSameBits) {
  LocalReplica replica(GetParam(), 3, small_options(), {5, 1, 2});
  expect_as_alone(replica, crowd(4, 6));
}

TEST_P(Replicas, FastNumericsAgreeOnlyWithinRounding) {
  Request request = small_request(1, 120, 0);
  request.score_prompt = true;
  const auto exact = serve(small_options(), backend(), {{request}}).answers.at(1).prompt;
  EngineOptions options = small_options();
  options.numerics = Numerics::kFast;
  const auto fast = LocalReplica(GetParam(), 3, options).serve({request}).at(1).prompt;
  ASSERT_EQ(fast.size(), exact.size());
  EXPECT_NE(fast, exact);
  // Logits here are of order 1, and pass through some twenty roundings of 2^-9 or 2^-24.
  const float tolerance = backend().traits().activations == DType::kBF16 ? 5e-2f : 1e-4f;
  for (size_t i = 0; i < exact.size(); ++i)
    EXPECT_NEAR(fast[i].logprob, exact[i].logprob, tolerance);
}

TEST_P(Replicas, RanksThatLostAPeerMidStepFormAgain) {
  LocalReplica replica(GetParam(), 3);
  replica.ranks[0]->submit(small_request(1, 10, 1500));
  while (replica.ranks[2]->progress() < 5) std::this_thread::yield();
  replica.ranks.pop_back();
  replica.form();
  expect_as_alone(replica, crowd(3, 5));
}

TEST_P(Replicas, IdleRanksShowProgress) {
  LocalReplica replica(GetParam(), 2);
  const int64_t before = replica.ranks[1]->progress();
  while (replica.ranks[1]->progress() == before) std::this_thread::sleep_for(kIdlePulse / 10);
  expect_as_alone(replica, crowd(2, 3));
}

LS_ON_EACH_DEVICE(Replicas);

TEST(RankMessages, APlanSurvivesTheTripAndADamagedOneIsRefused) {
  const StepPlan plan{
      .id = 7,
      .sequences = {{33, {5, fed_token(2)}, {{0, {9, 4, 1}}, {2, {6}}}}, {0, {}, {{}, {}}}},
      .draws = {{0, 1, {.seed = 3, .choice = 1, .top_k = 4}, std::nullopt, 0}, {0, 0, {}, 0}}};
  const std::string bytes = encode(plan);
  EXPECT_EQ(must(decode_plan(bytes)), plan);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(decode_plan(bytes.substr(0, size)));
  EXPECT_FALSE(decode_plan(bytes + "x"));
}

}  // namespace
}  // namespace lockstep
