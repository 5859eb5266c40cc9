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

class ExpertsTest : public ClusterTest {
 protected:
  // Eight experts, in the last two of three layers.
  Workers serve(int replicas, Parallelism parallelism) {
    ModelSpec spec = kSmallSpec;
    spec.layers = {{}, {.routed = true}, {.routed = true}};
    spec.experts = {.routing = {.experts = 8, .chosen = 2}, .intermediate_size = 64};
    start(replicas, parallelism, spec);
    Workers workers;
    while (std::ssize(workers) < replicas * parallelism.ranks()) workers.push_back(join());
    form(workers);
    return workers;
  }

  void report_loads(WorkerId worker, LayerLoads loads) {
    say(worker, ExpertReport{epoch_of(worker), {std::move(loads)}});
  }

  const LayerTotals& last_layer() const { return cluster_->expert_totals().at(1); }
};

TEST_F(ExpertsTest, EveryAttentionGroupIsSentTwoBatches) {
  const Workers workers = serve(1, {2, 4});
  for (int i = 0; i < 5; ++i) submit();
  EXPECT_EQ(sent<Submit>(workers[0]).size(), 4);
  EXPECT_EQ(cluster_->view().queued, 1);
}

TEST_F(ExpertsTest, SurvivorsKeepTheirExpertsAndTheRequestGoesOn) {
  const Workers workers = serve(1, {1, 3});
  const LoadOrder last = last_assign(workers[2]).order;
  const WorkerId spare = join();
  report(workers[0], {.id = submit(), .output = {{7}}});
  cluster_->disconnect(workers[0]);
  release({workers[1], workers[2]});
  form({spare, workers[1], workers[2]});
  EXPECT_EQ(last_assign(workers[2]).order, last);
  EXPECT_EQ(sent<Submit>(spare).at(0).request.output, std::vector{7});
  std::vector<Range> held;
  for (const WorkerStatus& worker : cluster_->status().workers) held.push_back(worker.experts);
  EXPECT_EQ(held, (std::vector<Range>{{3, 6}, {6, 8}, {0, 3}}));
}

TEST_F(ExpertsTest, LoadsAreSummedOverReplicasAndEpochs) {
  const Workers workers = serve(2, {1, 2});
  const std::vector<int64_t> zeros(8);
  EXPECT_EQ(cluster_->expert_totals(), (std::vector<LayerTotals>{{1, zeros}, {2, zeros}}));
  report_loads(workers[1], {2, 4, {{3, 1}, {5, 2}}});
  report_loads(workers[1], {2, 4, {{4, 2}, {5, 2}}});
  report_loads(workers[3], {2, 5, {{10, 1}}});
  const LayerTotals before{2, {0, 0, 0, 0, 4, 15, 0, 0}, 5};
  EXPECT_EQ(last_layer(), before);

  const ExpertReport stale{epoch_of(workers[1]), {{2, 4, {{99, 99}}}}};
  cluster_->disconnect(workers[0]);
  say(workers[1], stale);
  release({workers[1]});
  form({join(), workers[1]});
  say(workers[1], stale);
  EXPECT_EQ(last_layer(), before);
  report_loads(workers[1], {2, 4, {{1, 1}}});
  EXPECT_EQ(last_layer(), (LayerTotals{2, {0, 0, 0, 0, 5, 15, 0, 0}, 6}));
}

TEST_F(ExpertsTest, OnlyWhatARankCouldHaveSeenIsCounted) {
  const Workers workers = serve(1, {4, 2});
  report_loads(workers[2], {2, 7, {{5, 5}}});
  const std::vector<LayerTotals> before = cluster_->expert_totals();
  ASSERT_EQ(last_layer().tokens[7], 5);
  report_loads(workers[3], {2, 7, {{5, 5}}});  // it shares the expert
  const LayerLoads impossible[] = {{2, 7, {{1, 1}}}, {2, 3, {{9, 9}}}, {2, 7, {{9, 9}, {9, 9}}},
                                   {0, 4, {{9, 9}}}, {3, 4, {{9, 9}}}, {2, -1, {{9, 9}}}};
  for (const LayerLoads& loads : impossible) report_loads(workers[2], loads);
  EXPECT_EQ(cluster_->expert_totals(), before);

  report_loads(workers[2], {2, 4, {{1, INT64_MAX}, {1, INT64_MAX}}});
  EXPECT_EQ(last_layer().reads, INT64_MAX);
}

}  // namespace
}  // namespace lockstep
