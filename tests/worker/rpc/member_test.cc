#include "worker/rpc/member.h"

#include "tests/support/results.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct EngineLog {
  int loads = 0;
  std::vector<RequestId> submitted;
  std::vector<RequestId> cancelled;
  WorkerEngine::Listener listener;
};

class FakeEngine final : public WorkerEngine {
 public:
  explicit FakeEngine(EngineLog& log) : log_(log) {}

  DeviceInfo device() const override { return {"fake"}; }

  Result<EngineInfo> load(const std::filesystem::path& folder, const EngineOptions&, Shard,
                          Listener listener) override {
    EXPECT_FALSE(std::exchange(loaded_, true));
    if (folder == "broken") return invalid("no tensor x");
    ++log_.loads;
    log_.listener = std::move(listener);
    return EngineInfo{.max_model_len = 10};
  }

  void submit(Request request) override { log_.submitted.push_back(request.id); }
  void cancel(RequestId id) override { log_.cancelled.push_back(id); }

 private:
  EngineLog& log_;
  bool loaded_ = false;
};

class MemberTest : public testing::Test {
 protected:
  // Returns the answer to the Assign.
  WorkerMessage join(Epoch epoch, std::string model) {
    member_.attach(outbox_);
    EXPECT_TRUE(std::holds_alternative<Hello>(next()));
    member_.handle(Welcome{});
    member_.handle(Assign{0, epoch, {std::move(model)}});
    return next();
  }

  WorkerMessage next() { return outbox_.take(std::chrono::minutes(1)).value().at(0); }

  EngineLog log_;
  Mailbox<WorkerMessage> outbox_;
  Member member_{"build",
                 std::make_unique<FakeEngine>(log_),
                 {[this] { return std::make_unique<FakeEngine>(log_); },
                  [](const LoadOrder& order) { return std::filesystem::path(order.model); }}};
};

TEST_F(MemberTest, LoadsAgainOnlyForAnotherOrder) {
  EXPECT_EQ(std::get<Loaded>(join(1, "a")).epoch, 1);
  member_.detach();
  EXPECT_EQ(std::get<Loaded>(join(2, "a")).epoch, 2);
  EXPECT_EQ(log_.loads, 1);
  member_.detach();
  EXPECT_EQ(std::get<Loaded>(join(1, "b")).epoch, 1);
  EXPECT_EQ(log_.loads, 2);
}

TEST_F(MemberTest, LateUpdatesOfACancelledRunDoNotReachItsReplay) {
  join(1, "a");
  member_.handle(Submit{1, {.id = 40}});
  member_.detach();
  EXPECT_EQ(log_.cancelled, log_.submitted);

  join(2, "a");
  member_.handle(Submit{1, {.id = 41}});
  member_.handle(Submit{2, {.id = 40}});
  ASSERT_EQ(log_.submitted.size(), 2);
  log_.listener.on_report(
      {{{.id = log_.submitted[0], .output = {{1}}}, {.id = log_.submitted[1], .output = {{2}}}}});
  EXPECT_THAT(std::get<Report>(next()).report.updates,
              ElementsAre(RequestUpdate{.id = 40, .output = {{2}}}));
}

TEST_F(MemberTest, AFailedLoadIsReportedAndOutlastsTheDismissal) {
  EXPECT_EQ(std::get<Failed>(join(1, "broken")).error.message, "no tensor x");
  member_.handle(Dismiss{});
  EXPECT_THAT(error_of(member_.outcome().value()), HasSubstr("no tensor x"));
}

TEST_F(MemberTest, AFailedDeviceIsReported) {
  join(1, "a");
  log_.listener.on_failure({ErrorCode::kInternal, "fell off the bus"});
  EXPECT_EQ(std::get<Failed>(next()).error.message, "fell off the bus");
  EXPECT_FALSE(member_.outcome().value());
}

TEST_F(MemberTest, LeavesWhenDismissed) {
  join(1, "a");
  EXPECT_TRUE(member_.leave());
  EXPECT_TRUE(std::holds_alternative<Leaving>(next()));
  EXPECT_FALSE(member_.outcome().has_value());
  member_.handle(Dismiss{});
  EXPECT_TRUE(member_.outcome().value());
}

}  // namespace
}  // namespace lockstep
