#include "worker/member/member.h"

#include "tests/support/results.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class MemberTest : public testing::Test {
 protected:
  MemberTest() {
    member_.connect(now_);
    hear(Welcome{3s, 5s});
    EXPECT_EQ(did(), "Hello");
  }

  void hear(CoordinatorMessage message) { member_.receive(std::move(message), now_); }

  // The actions since the last call, in words. `sent_` keeps the messages.
  std::string did() {
    constexpr const char* kSends[] = {"Hello",        "Heartbeat", "Loaded",   "Ready",  "Report",
                                      "ExpertReport", "Broken",    "Released", "Failed", "Leaving"};
    constexpr const char* kActions[] = {"load", "open", "start", "close", "submit", "cancel"};
    const MemberActions actions = member_.take_actions();
    sent_ = actions.sends;
    std::string words;
    for (const auto& message : actions.sends) words += fmt::format(" {}", kSends[message.index()]);
    for (const auto& action : actions.engine) words += fmt::format(" {}", kActions[action.index()]);
    if (actions.hang_up) words += " hang-up";
    return words.empty() ? words : words.substr(1);
  }

  void begin_to_start() {
    hear(Assign{0, 1, {"a"}});
    member_.on_loaded("print");
    member_.on_opened("here");
    hear(Start{1, {"here"}});
    ASSERT_EQ(did(), "Loaded load open start");
    EXPECT_TRUE(sent_[0] == WorkerMessage(Loaded{1, "print", "here"}));
  }

  void serve() {
    begin_to_start();
    member_.on_started(EngineInfo{});
    ASSERT_EQ(did(), "Ready");
  }

  Instant now_{};
  Member member_{Hello{}};
  std::vector<WorkerMessage> sent_;
};

TEST_F(MemberTest, KeepsTheVocabularyOfItsStream) {
  const auto tokens = std::make_shared<const TokenBytes>();
  hear(UseVocabulary{tokens});
  serve();
  hear(Submit{1});
  EXPECT_EQ(std::get<SubmitRequest>(member_.take_actions().engine.at(0)).vocabulary, tokens);
  member_.disconnect();
  EXPECT_EQ(tokens.use_count(), 1);
}

TEST_F(MemberTest, ServesOnlyItsEpochAndReportsProgress) {
  serve();
  hear(Submit{2});
  hear(Cancel{2});
  EXPECT_EQ(did(), "");
  hear(Submit{1});
  hear(Cancel{1});
  member_.on_report({});
  member_.tick(now_ + kHeartbeatInterval, 7);
  EXPECT_EQ(did(), "Report Heartbeat submit cancel");
  EXPECT_TRUE(sent_[1] == WorkerMessage(Heartbeat{1, 7}));
}

TEST_F(MemberTest, FiguresReportedDuringTheStartAreNotLost) {
  begin_to_start();
  member_.on_report({.stats = {.pages = 9}});
  member_.on_started(EngineInfo{});
  ASSERT_EQ(did(), "Ready");
  EXPECT_EQ(std::get<Ready>(sent_[0]).stats.pages, 9);
}

TEST_F(MemberTest, ExpertLoadsCarryTheEpochFollowReadyAndEndWithTheRank) {
  const std::vector<LayerLoads> loads{{.layer = 1, .first_expert = 4, .experts = {{9, 2}}}};
  begin_to_start();
  member_.on_expert_loads(loads);
  EXPECT_EQ(did(), "");
  member_.on_started(EngineInfo{});
  ASSERT_EQ(did(), "Ready ExpertReport");
  EXPECT_TRUE(sent_[1] == WorkerMessage(ExpertReport{1, loads}));
  member_.on_expert_loads(loads);
  EXPECT_EQ(did(), "ExpertReport");
  hear(Release{1});
  member_.on_expert_loads(loads);
  EXPECT_EQ(did(), "close");
}

TEST_F(MemberTest, AnswersAReleaseOnlyOnceTheRankHasClosed) {
  serve();
  hear(Release{1});
  member_.on_report({});
  member_.on_rank_failed({ErrorCode::kInternal, "aborted"});
  EXPECT_EQ(did(), "close");
  member_.on_closed();
  hear(Assign{0, 2, {"a"}});
  EXPECT_EQ(did(), "Released open");
}

TEST_F(MemberTest, AReleaseAbortsAStart) {
  begin_to_start();
  hear(Release{1});
  member_.on_started(unavailable("aborted"));
  member_.on_closed();
  EXPECT_EQ(did(), "Released close");
}

TEST_F(MemberTest, ALoadOutlivesItsReplicaAndYieldsToAnotherOrder) {
  hear(Assign{0, 1, {"a"}});
  hear(Release{1});
  hear(Assign{0, 2, {"b"}});
  EXPECT_EQ(did(), "Released load");
  member_.on_loaded(invalid("nobody wants this one"));
  hear(Release{2});
  hear(Assign{0, 3, {"b"}});
  member_.on_loaded("print");
  EXPECT_EQ(did(), "Released load open");
  EXPECT_FALSE(member_.outcome());
}

TEST_F(MemberTest, ABrokenLinkSparesTheWorker) {
  serve();
  member_.on_rank_failed({ErrorCode::kUnavailable, "reset"});
  member_.on_closed();
  hear(Release{1});
  EXPECT_EQ(did(), "Broken Released close");
  EXPECT_FALSE(member_.outcome());
}

TEST_F(MemberTest, GivesUpASilentCoordinatorAndRejoinsWithItsWeights) {
  serve();
  member_.tick(now_ += 3s, 0);
  EXPECT_EQ(did(), "Heartbeat");
  member_.tick(now_ += 1s, 0);
  EXPECT_EQ(did(), "close hang-up");

  member_.connect(now_);
  member_.on_report({});
  EXPECT_EQ(did(), "");
  member_.on_closed();
  ASSERT_EQ(did(), "Hello");
  EXPECT_TRUE(std::get<Hello>(sent_[0]).rejoining);
  EXPECT_EQ(std::get<Hello>(sent_[0]).holds.value().model, "a");
  hear(Assign{0, 1, {"a"}});
  EXPECT_EQ(did(), "open");
}

TEST_F(MemberTest, ExitsIfItsRankHangsWithNoCoordinatorToNotice) {
  serve();
  member_.disconnect();
  member_.tick(now_, 0);
  member_.tick(now_ + 5s, 0);
  EXPECT_FALSE(member_.outcome());
  member_.tick(now_ + 6s, 0);
  EXPECT_THAT(error_of(member_.outcome().value()), HasSubstr("has hung"));
}

TEST_F(MemberTest, AFailedLoadIsReportedAndOutlastsTheDismissal) {
  hear(Assign{0, 1, {"a"}});
  member_.on_loaded(unavailable("the hub is down"));
  EXPECT_EQ(did(), "Failed load");
  hear(Dismiss{});
  EXPECT_THAT(error_of(member_.outcome().value()), HasSubstr("the hub is down"));
}

TEST_F(MemberTest, AFailedDeviceEndsTheWorker) {
  serve();
  member_.on_rank_failed({ErrorCode::kInternal, "fell off the bus"});
  EXPECT_EQ(did(), "Failed close");
  EXPECT_FALSE(member_.outcome().value());
}

TEST_F(MemberTest, ItsPhaseFollowsItsPartAndTheCluster) {
  using enum WorkerPhase;
  EXPECT_EQ(member_.phase(), kWaiting);
  hear(Echo{true});
  EXPECT_EQ(member_.phase(), kSpare);
  member_.disconnect();
  member_.connect(now_);
  EXPECT_EQ(member_.phase(), kLooking);
  hear(Welcome{});
  EXPECT_EQ(member_.phase(), kWaiting);
  hear(Assign{0, 1, {"a"}});
  EXPECT_EQ(member_.phase(), kLoading);
  member_.on_loaded("print");
  member_.on_opened("here");
  hear(Start{1, {"here"}});
  EXPECT_EQ(member_.phase(), kConnecting);
  member_.on_started(EngineInfo{});
  EXPECT_EQ(member_.phase(), kServing);
  member_.leave(7s);
  EXPECT_EQ(member_.phase(), kDraining);
  EXPECT_TRUE(member_.take_actions().sends.back() == WorkerMessage(Leaving{7s}));
}

TEST_F(MemberTest, LeavesWhenDismissed) {
  serve();
  member_.leave();
  EXPECT_EQ(did(), "Leaving");
  EXPECT_FALSE(member_.outcome());
  hear(Dismiss{});
  EXPECT_EQ(did(), "close hang-up");
  EXPECT_TRUE(member_.outcome().value());
}

}  // namespace
}  // namespace lockstep
