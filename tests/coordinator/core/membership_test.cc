#include "tests/coordinator/core/cluster_fixture.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// One replica of three ranks has been assigned.
class MembershipTest : public ClusterTest {
 protected:
  MembershipTest() {
    start(1, 3);
    a_ = join();
    b_ = join();
    c_ = join();
  }

  WorkerId a_, b_, c_;
};

TEST_F(MembershipTest, FormsInPhasesThatWaitForEveryRank) {
  EXPECT_THAT(notices(Kind::kShortfall).at(0), HasSubstr("needs 3 free workers"));
  answer_assign(c_);
  answer_assign(a_);
  EXPECT_THAT(sent<Start>(a_), IsEmpty());
  answer_assign(b_);
  EXPECT_THAT(sent<Start>(c_).at(0).addresses, ElementsAre("1", "2", "3"));
  for (const WorkerId worker : {a_, b_, c_}) {
    EXPECT_EQ(cluster_->view().phase, "connecting ranks");
    say(worker, Ready{epoch_of(worker), {100}});
  }
  submit();
  EXPECT_THAT(sent<Submit>(a_), SizeIs(1));
  EXPECT_EQ(cluster_->status().replicas.at(0).requests, 1);
  EXPECT_EQ(cluster_->view().shortfall, "");
}

TEST_F(MembershipTest, RefusesTheCheckpointOfAMinorityAndThenAnyButTheServedOne) {
  answer_assign(a_, "odd");
  answer_assign(b_);
  answer_assign(c_);
  EXPECT_THAT(sent<Dismiss>(a_).at(0).error->message, HasSubstr("other ranks have same"));
  release({b_, c_});
  const WorkerId d = join();
  form({d, b_, c_});
  EXPECT_TRUE(cluster_->view().ready);

  cluster_->disconnect(b_);
  cluster_->disconnect(c_);
  release({d});
  const Workers newer{join(), join()};
  answer_assign(d);
  for (const WorkerId worker : newer) answer_assign(worker, "newer");
  EXPECT_THAT(notices(Kind::kRefused), SizeIs(3));
  EXPECT_THAT(sent<Dismiss>(d), IsEmpty());
}

TEST_F(MembershipTest, SurvivorsKeepTheirRanksAndWeightsThoughSparesAreAtHand) {
  form({a_, b_, c_});
  const Workers spares{join(), join(), join()};
  submit();
  cluster_->disconnect(a_);
  tick();
  release({b_, c_});
  EXPECT_EQ(sent<Assign>(b_).at(1).order, sent<Assign>(b_).at(0).order);
  EXPECT_EQ(sent<Assign>(c_).at(1).order, sent<Assign>(c_).at(0).order);
  form({spares[0], b_, c_});
  EXPECT_THAT(sent<Submit>(spares[0]), SizeIs(1));
  EXPECT_EQ(cluster_->view().failovers, 1);
  EXPECT_EQ(cluster_->view().replays, 1);
}

TEST_F(MembershipTest, BlamesTheDeadRankAndNotTheOneThatNoticed) {
  form({a_, b_, c_});
  say(a_, Broken{epoch_of(a_), {ErrorCode::kUnavailable, "reset"}});
  release({a_, b_});
  EXPECT_THAT(sent<Assign>(c_), SizeIs(1));
  cluster_->disconnect(c_);
  EXPECT_THAT(notices(Kind::kLost), ElementsAre(AllOf(HasSubstr("worker 3"), HasSubstr("rank 2"))));
  EXPECT_THAT(sent<Dismiss>(a_), IsEmpty());
  EXPECT_EQ(cluster_->view().failovers, 1);
}

TEST_F(MembershipTest, AHangIsBlamedOnTheRankThatIsBehind) {
  form({a_, b_, c_});
  pass(60s, {a_, b_, c_});
  pass(1s, {a_, c_});
  pass(19s, {}, {a_, b_, c_});
  EXPECT_TRUE(cluster_->view().ready);
  pass(1s, {}, {a_, b_, c_});
  EXPECT_THAT(notices(Kind::kHung), ElementsAre(HasSubstr("as rank 1 of replica 0 has hung")));
  EXPECT_THAT(sent<Dismiss>(b_), SizeIs(1));
  EXPECT_THAT(sent<Release>(a_), SizeIs(1));
}

TEST_F(MembershipTest, OfLevelRanksTheOneThatCannotAbortHasHung) {
  form({a_, b_, c_});
  pass(21s, {}, {a_, b_, c_});
  EXPECT_THAT(notices(Kind::kBroken), ElementsAre(HasSubstr("has hung")));
  release({a_, b_});
  pass(21s, {}, {a_, b_, c_});
  EXPECT_THAT(notices(Kind::kHung), ElementsAre(HasSubstr("rank 2")));
}

TEST_F(MembershipTest, ATimeoutNamesTheAbsentRankAndThePhase) {
  answer_assign(a_);
  answer_assign(c_);
  pass(41s, {}, {a_, b_, c_});
  EXPECT_THAT(notices(Kind::kFormingTimedOut).at(0),
              AllOf(HasSubstr("loading weights"), HasSubstr("rank 1"), Not(HasSubstr("rank 0"))));
  EXPECT_THAT(sent<Dismiss>(b_), SizeIs(1));

  release({a_, c_});
  const WorkerId d = join();
  for (const WorkerId worker : {a_, d, c_}) answer_assign(worker);
  for (const WorkerId worker : {a_, d}) say(worker, Ready{epoch_of(worker)});
  pass(31s, {}, {a_, d, c_});
  EXPECT_THAT(notices(Kind::kFormingTimedOut).at(1),
              AllOf(HasSubstr("connecting"), HasSubstr("rank 2"), Not(HasSubstr("rank 1"))));
}

TEST_F(MembershipTest, BacksOffWhileFormingFails) {
  for (int second = 0; second < 100; ++second) {
    if (cluster_->view().forming_replicas == 1) {
      say(a_, Broken{epoch_of(a_)});
      release({a_, b_, c_});
    }
    pass(1s, {}, {a_, b_, c_});
  }
  EXPECT_THAT(notices(Kind::kFormingFailed), SizeIs(AllOf(testing::Gt(5), testing::Lt(12))));
}

TEST_F(MembershipTest, ALeavingFollowerDrainsItsReplicaAndLeavesAlone) {
  form({a_, b_, c_});
  const RequestId id = submit();
  say(b_, Leaving{});
  tick();
  EXPECT_EQ(cluster_->view().draining_replicas, 1);
  EXPECT_THAT(sent<Dismiss>(b_), IsEmpty());
  report(a_, {.id = id, .finish = Finish::kLength});
  tick();
  EXPECT_THAT(sent<Dismiss>(b_), ElementsAre(Dismiss{}));
  release({a_, c_});
  EXPECT_EQ(cluster_->view().spares, 2);
  EXPECT_EQ(cluster_->view().failovers, 0);
}

TEST_F(MembershipTest, ARestartedCoordinatorWaitsForTheWorkersThatHoldTheWeights) {
  const std::vector orders{last_assign(c_).order, last_assign(a_).order, last_assign(b_).order};
  start(1, 3);
  seen_ = {};
  Hello hello = hello_of();
  hello.rejoining = true;
  const WorkerId spare = join(hello);
  Workers holders;
  for (const LoadOrder& order : orders) {
    hello.holds = order;
    holders.push_back(join(hello));
  }
  EXPECT_THAT(sent<Assign>(spare), IsEmpty());
  for (size_t i = 0; i < orders.size(); ++i) EXPECT_EQ(last_assign(holders[i]).order, orders[i]);
}

TEST_F(ClusterTest, WaitsAMomentBeforeItSpansHosts) {
  start(2, 2);
  Workers workers;
  for (const char* host : {"x", "y", "x", "z"}) {
    Hello hello = hello_of();
    hello.host = host;
    workers.push_back(join(hello));
  }
  EXPECT_EQ(epoch_of(workers[0]), epoch_of(workers[2]));
  EXPECT_THAT(sent<Assign>(workers[1]), IsEmpty());
  pass(3s, {}, workers);
  EXPECT_EQ(epoch_of(workers[1]), epoch_of(workers[3]));
}

}  // namespace
}  // namespace lockstep
