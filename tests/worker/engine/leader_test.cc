#include "worker/engine/leader.h"

#include "tests/kernels/devices/devices.h"
#include "tests/support/results.h"
#include "tests/worker/engine/small_model.h"

namespace lockstep {
namespace {

// Stands for a second rank whose exchanges all seem to work, and that vouches for only some steps.
class FailingPeer final : public Mesh {
 public:
  explicit FailingPeer(int good_steps) : good_steps_(good_steps) {}

  std::string address() const override { return {}; }
  Status connect(int, std::span<const std::string>) override { return {}; }
  Shard shard() const override { return {0, 2}; }
  Status exchange(std::span<const Send>, std::span<const Receive>) override { return {}; }
  Status send(int, std::string_view) override { return {}; }
  void abort() override {}

  Result<std::string> receive(int) override {
    if (good_steps_-- == 0) return unavailable("rank 1 is gone");
    return std::string();
  }

 private:
  int good_steps_;
};

class Leading : public OnEachDevice {};

TEST_P(Leading, ReportsOnlyTheStepsThatEveryRankFinished) {
  const auto engine = must(SmallEngine::start(small_options(), backend()));
  FailingPeer mesh(3);
  std::atomic<int64_t> progress = 0;
  Leader leader({engine->shard->scheduler_options()}, engine->shard->runner(), &mesh, progress);
  leader.submit(small_request(1, 10, 50));
  Answer answer;
  const Status ended = leader.run([&](const EngineReport& report) {
    for (const RequestUpdate& update : report.updates) answer.add(update);
  });
  EXPECT_EQ(error_of(ended), "rank 1 is gone");
  EXPECT_EQ(answer.output.size(), 3u);
}

LS_ON_EACH_DEVICE(Leading);

}  // namespace
}  // namespace lockstep
