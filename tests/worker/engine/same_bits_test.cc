#include <barrier>
#include <future>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/small_model.h"
#include "worker/engine/leader.h"
#include "worker/engine/open_device.h"

namespace lockstep {
namespace {

// Ranks on threads of one process, which copy each other's columns. It waits for the device, so a
// graph cannot hold it.
class ThreadRank final : public Communicator {
 public:
  struct Meeting {
    explicit Meeting(int ranks) : tensors(ranks), barrier(ranks) {}
    std::vector<Tensor> tensors;
    std::barrier<> barrier;
  };

  ThreadRank(Meeting& meeting, int rank, Backend& backend)
      : meeting_(meeting), rank_(rank), backend_(backend) {}

  Shard shard() const override { return {rank_, static_cast<int>(meeting_.tensors.size())}; }

  void all_gather(Tensor x, std::span<const Range> columns) override {
    meeting_.tensors[rank_] = x;
    meet();
    for (int other = 0; other < std::ssize(columns); ++other) {
      for (int row = 0; other != rank_ && row < x.rows; ++row) {
        const auto part = [&](Tensor whole) {
          return whole.slice_rows({row, row + 1}).slice_columns(columns[other]).data;
        };
        backend_.copy(part(x), part(meeting_.tensors[other]),
                      columns[other].size() * size_of(x.dtype));
      }
    }
    meet();
  }

  void all_reduce(Tensor) override { FAIL(); }
  void exchange(std::span<const Send>, std::span<const Receive>) override { FAIL(); }
  bool capturable() const override { return false; }
  void abort() override {}
  Status health() override { return {}; }

 private:
  void meet() {
    must(backend_.finish());
    meeting_.barrier.arrive_and_wait();
  }

  Meeting& meeting_;
  int rank_;
  Backend& backend_;
};

class SameBits : public OnEachDevice {
 protected:
  // Its output crosses the position where attention segments lengthen.
  const Request request_ = small_request(1, 1010, 40);

  std::vector<ScoredToken> alone(const Request& request) const {
    auto output = serve(small_options(), backend(), {{request}}).answers.at(request.id).output;
    EXPECT_EQ(std::ssize(output), request.max_tokens);
    return output;
  }

  static std::vector<Request> crowd(int size, int max_tokens) {
    std::vector<Request> requests;
    for (int i = 0; i < size; ++i) {
      requests.push_back(small_request(100 + i, 1 + i * 37 % 150, max_tokens + i % 9));
    }
    return requests;
  }
};

TEST_P(SameBits, TheSeedAndThePromptBothMatter) {
  Request reseeded = request_;
  ++reseeded.sampling.seed;
  Request edited = request_;
  edited.prompt[3] ^= 1;
  const auto expected = alone(request_);
  EXPECT_NE(alone(reseeded), expected);
  EXPECT_NE(alone(edited), expected);
}

TEST_P(SameBits, AtAnyChunkSize) {
  const auto expected = alone(request_);
  for (const int chunk : {1, 3, 33, 100, 1536}) {
    EngineOptions options = small_options();
    options.max_num_batched_tokens = chunk;
    EXPECT_EQ(serve(options, backend(), {{request_}}).answers.at(1).output, expected) << chunk;
  }
}

TEST_P(SameBits, AmongOthersAndAfterPreemption) {
  std::vector<Request> requests = crowd(40, 60);
  requests.insert(requests.begin() + 20, request_);
  const Served roomy = serve(small_options(), backend(), {requests});
  EXPECT_EQ(roomy.stats.preemptions, 0);
  EXPECT_EQ(roomy.answers.at(1).output, alone(request_));

  EngineOptions options = small_options();
  options.max_model_len = 1100;
  options.kv_cache_memory_bytes = 400'000 * size_of(backend().traits().activations);
  const Served tight = serve(options, backend(), {requests});
  EXPECT_GT(tight.stats.preemptions, 0);
  EXPECT_EQ(tight.stats.pages_in_use, 0);
  for (const auto& [id, answer] : roomy.answers)
    EXPECT_EQ(tight.answers.at(id).output, answer.output);
}

TEST_P(SameBits, WithAWarmCache) {
  Request again = request_;
  again.id = 2;
  const Served served = serve(small_options(), backend(), {{request_}, {again}});
  EXPECT_EQ(served.answers.at(2).cached_tokens, 1008);
  EXPECT_EQ(served.answers.at(2).output, served.answers.at(1).output);
}

TEST_P(SameBits, WhenTheOutputIsScoredAsAPrompt) {
  const auto output = alone(request_);
  Request scoring = request_;
  for (const ScoredToken& token : output) scoring.prompt.push_back(token.id);
  scoring.max_tokens = 0;
  scoring.score_prompt = true;
  const auto scores = serve(small_options(), backend(), {{scoring}}).answers.at(1).prompt;
  ASSERT_EQ(scores.size(), scoring.prompt.size() - 1);
  EXPECT_EQ(std::vector(scores.end() - std::ssize(output), scores.end()), output);
}

// On a GPU the leader launches a step before it has read the tokens of the one before.
TEST_P(SameBits, ThroughTheLeader) {
  const std::vector<Request> requests = crowd(20, 30);
  const Served expected = serve(small_options(), backend(), {requests});

  SingleRank communicator(backend());
  const auto shard = must(ModelShard::load(small_spec(), *dummy_weights(backend(), DType::kBF16),
                                           small_options(), backend(), communicator));
  std::map<RequestId, Answer> answers;
  size_t open = requests.size();
  std::promise<Status> ended;
  const auto on_report = [&](const EngineReport& report) {
    for (const RequestUpdate& update : report.updates) {
      answers[update.id].add(update);
      if (update.last() && --open == 0) ended.set_value({});
    }
  };
  {
    Leader leader(shard->scheduler_options(), shard->runner(),
                  {on_report, [&](const Error& error) { ended.set_value(Failure(error)); }});
    for (const Request& request : requests) leader.submit(request);
    must(ended.get_future().get());
  }
  for (const auto& [id, answer] : expected.answers) EXPECT_EQ(answers.at(id).output, answer.output);
}

TEST_P(SameBits, OnAnyNumberOfRanks) {
  const std::vector<Request> requests{small_request(1, 140, 8), small_request(2, 5, 8)};
  const Served expected = serve(small_options(), backend(), {requests});
  for (const int ranks : {2, 3, 4}) {
    ThreadRank::Meeting meeting(ranks);
    std::vector<std::future<Served>> results;
    for (int rank = 0; rank < ranks; ++rank) {
      results.push_back(std::async(std::launch::async, [&, rank] {
        const auto own = GetParam() == "cpu" ? open_cpu_backend(1) : must(open_device(GetParam()));
        ThreadRank communicator(meeting, rank, *own);
        return serve(small_options(), *own, communicator, {requests});
      }));
    }
    for (auto& result : results) {
      const Served served = result.get();
      for (const auto& [id, answer] : expected.answers) {
        EXPECT_EQ(served.answers.at(id).output, answer.output) << ranks << " ranks";
      }
    }
  }
}

LS_ON_EACH_DEVICE(SameBits);

}  // namespace
}  // namespace lockstep
