#include "tests/coordinator/core/cluster_fixture.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<ScoredToken> tokens(std::vector<TokenId> ids) {
  std::vector<ScoredToken> scored;
  for (const TokenId id : ids) scored.push_back({id});
  return scored;
}

TEST_F(ClusterTest, BecomesReadyOnlyOnceAReplicaHasLoaded) {
  start(1);
  EXPECT_THAT(error_of(cluster_->submit({})), HasSubstr("waiting for workers"));
  const WorkerId worker = join();
  EXPECT_EQ(sent<Assign>(worker).at(0).order.model, "model");
  EXPECT_EQ(cluster_->view().phase, "loading weights");
  EXPECT_EQ(cluster_->submit({}).error().code, ErrorCode::kUnavailable);
  form({worker}, 77);
  const ClusterView view = cluster_->view();
  EXPECT_TRUE(view.ready);
  EXPECT_EQ(view.max_model_len, 77);
  EXPECT_EQ(view.device_family, "a");
}

TEST_F(ClusterTest, RefusesAnotherBuild) {
  start(1);
  const WorkerId worker = join({.build = "theirs"});
  EXPECT_THAT(sent<Dismiss>(worker).at(0).error->message, HasSubstr("theirs"));
  EXPECT_THAT(sent<Assign>(worker), IsEmpty());
  EXPECT_EQ(cluster_->view().workers, 0);
}

TEST_F(ClusterTest, RoutesToTheLeastLoadedThenQueuesThenRefuses) {
  start(2);
  const WorkerId first = join_and_load();
  const WorkerId second = join_and_load();
  const RequestId oldest = submit();
  submit();
  EXPECT_EQ(sent<Submit>(first).size(), 1);
  EXPECT_EQ(sent<Submit>(second).size(), 1);
  submit();
  submit();
  const RequestId queued = submit();
  submit();
  EXPECT_EQ(cluster_->view().queued, 2);
  EXPECT_EQ(cluster_->submit({}).error().code, ErrorCode::kExhausted);

  cluster_->cancel(oldest);
  EXPECT_THAT(sent<Cancel>(first), ElementsAre(Cancel{epoch_of(first), oldest}));
  EXPECT_EQ(sent<Submit>(first).back().request.id, queued);
  report(first, {.id = oldest, .output = tokens({9})});
  EXPECT_THAT(seen().updates, IsEmpty());
}

TEST_F(ClusterTest, ASpareContinuesTheOutputAndStaleReportsAreDropped) {
  start(1);
  const WorkerId first = join_and_load();
  const WorkerId spare = join();
  EXPECT_THAT(sent<Assign>(spare), IsEmpty());
  const RequestId id = submit();
  report(first, {.id = id, .output = tokens({7, 8}), .cached_tokens = 2});
  cluster_->disconnect(first);
  form({spare});
  EXPECT_THAT(sent<Submit>(spare).at(0).request.output, ElementsAre(7, 8));

  report(first, {.id = id, .output = tokens({66})});
  say(spare, Report{epoch_of(first), {{{.id = id, .output = tokens({66})}}}});
  report(spare, {.id = id, .output = tokens({9}), .finish = Finish::kStop});
  ASSERT_EQ(seen().updates.size(), 2);
  EXPECT_EQ(seen().updates[1].output, tokens({9}));
  EXPECT_EQ(seen().updates[1].cached_tokens, 2);
  EXPECT_EQ(cluster_->live_requests(), 0);
}

TEST_F(ClusterTest, PrefersASpareThatNeedNotLoad) {
  start(1);
  const WorkerId first = join_and_load();
  join();
  Hello hello = hello_of();
  hello.holds = last_assign(first).order;
  const WorkerId warm = join(hello);
  cluster_->disconnect(first);
  tick();
  EXPECT_EQ(sent<Assign>(warm).size(), 1);
}

TEST_F(ClusterTest, ABegunRequestWaitsForALikeReplicaAndThenFails) {
  start(3);
  const WorkerId first = join_and_load();
  const RequestId begun = submit();
  const RequestId fresh = submit();
  const WorkerId other_family = join_and_load("b");
  const WorkerId too_short = join_and_load("a", 20);
  report(first, {.id = begun, .output = tokens({7})});
  cluster_->disconnect(first);
  EXPECT_EQ(sent<Submit>(other_family).at(0).request.id, fresh);
  EXPECT_THAT(sent<Submit>(too_short), IsEmpty());

  pass(5s, {other_family, too_short});
  EXPECT_EQ(seen().updates.size(), 1);
  pass(1s, {other_family, too_short});
  EXPECT_EQ(seen().updates.at(1).id, begun);
  EXPECT_EQ(seen().updates.at(1).error->code, ErrorCode::kUnavailable);
}

TEST_F(ClusterTest, NewRequestsWaitForTheNextReplicaUntilTheGapIsLong) {
  start(1);
  const WorkerId first = join_and_load();
  cluster_->disconnect(first);
  pass(5s);
  EXPECT_FALSE(cluster_->view().ready);
  const RequestId id = submit();
  const WorkerId second = join_and_load();
  EXPECT_EQ(sent<Submit>(second).at(0).request.id, id);

  cluster_->disconnect(second);
  pass(5s);
  EXPECT_TRUE(cluster_->admitting());
  pass(1s);
  EXPECT_THAT(error_of(cluster_->submit({})), HasSubstr("waiting for workers"));
}

TEST_F(ClusterTest, ALeavingReplicaTakesNewRequestsOnlyWhileItsReplacementForms) {
  start(1);
  const WorkerId old = join_and_load();
  submit();
  say(old, Leaving{});
  EXPECT_EQ(cluster_->submit({}).error().code, ErrorCode::kUnavailable);
  join();
  submit();
  EXPECT_EQ(sent<Submit>(old).size(), 2);
}

TEST_F(ClusterTest, WaitingBehindABusyReplicaHasNoDeadline) {
  start(1);
  const WorkerId worker = join_and_load();
  for (int i = 0; i < 3; ++i) submit();
  pass(60s, {worker});
  EXPECT_EQ(cluster_->live_requests(), 3);
}

TEST_F(ClusterTest, DropsASilentWorkerButNotForThePauseOfTheCoordinator) {
  start(1);
  const WorkerId worker = join_and_load();
  pass(1s);
  now_ += 1h;
  pass(9s);
  EXPECT_TRUE(cluster_->view().ready);
  pass(3s);
  EXPECT_THAT(seen().disconnects, ElementsAre(worker));
  EXPECT_EQ(notices(Kind::kSilent).size(), 1);
  EXPECT_FALSE(cluster_->view().ready);
}

TEST_F(ClusterTest, ReportsALoadFailure) {
  start(1);
  const WorkerId worker = join();
  say(worker, Failed{{ErrorCode::kInvalid, "no tensor x"}});
  EXPECT_EQ(seen().notices.back().kind, Notice::Kind::kLoadFailed);
  EXPECT_THAT(seen().notices.back().text, HasSubstr("no tensor x"));
  EXPECT_EQ(sent<Dismiss>(worker).size(), 1);
}

TEST_F(ClusterTest, AClusterStoppedAsAWholeFinishesWhatItAdmitted) {
  start(1);
  const WorkerId worker = join_and_load();
  const std::vector ids{submit(), submit(), submit()};
  cluster_->drain();
  say(worker, Leaving{});
  EXPECT_THAT(error_of(cluster_->submit({})), HasSubstr("draining"));
  for (const RequestId id : ids) {
    EXPECT_THAT(sent<Dismiss>(worker), IsEmpty());
    report(worker, {.id = id, .finish = Finish::kLength});
  }
  tick();
  EXPECT_EQ(seen().updates.size(), 3);
  EXPECT_THAT(sent<Dismiss>(worker), ElementsAre(Dismiss{}));
}

TEST_F(ClusterTest, ALeavingWorkerIsReplacedAndGetsNothingNew) {
  start(1);
  const WorkerId old = join_and_load();
  const WorkerId spare = join();
  submit();
  say(old, Leaving{});
  form({spare});
  submit();
  submit();
  submit();
  EXPECT_EQ(sent<Submit>(old).size(), 1);
  EXPECT_EQ(sent<Submit>(spare).size(), 2);
}

TEST_F(ClusterTest, AWithdrawnClusterIsNotReadyAndStillServes) {
  start(1);
  const WorkerId worker = join_and_load();
  cluster_->withdraw();
  EXPECT_FALSE(cluster_->view().ready);
  EXPECT_EQ(cluster_->view().phase, "draining");
  submit();
  EXPECT_EQ(sent<Submit>(worker).size(), 1);
}

TEST_F(ClusterTest, TheLastReplicaTakesRequestsForItsDelayAndThenEmptiesTheQueue) {
  start(1);
  const WorkerId worker = join_and_load();
  say(worker, Leaving{8s});
  EXPECT_FALSE(cluster_->view().ready);
  pass(7s, {worker});  // idle, and for longer than the failover timeout
  const std::vector ids{submit(), submit(), submit()};
  EXPECT_EQ(cluster_->view().queued, 1);
  pass(1s, {worker});
  EXPECT_EQ(cluster_->submit({}).error().code, ErrorCode::kUnavailable);
  for (const RequestId id : ids) {
    EXPECT_THAT(sent<Dismiss>(worker), IsEmpty());
    report(worker, {.id = id, .finish = Finish::kLength});
    tick();
  }
  EXPECT_EQ(seen().updates.size(), 3);
  EXPECT_THAT(sent<Dismiss>(worker), ElementsAre(Dismiss{}));
}

TEST_F(ClusterTest, NoDelayIsSpentWhileAnotherReplicaServes) {
  start(2);
  const WorkerId first = join_and_load();
  const WorkerId second = join_and_load();
  say(first, Leaving{8s});
  say(second, Leaving{8s});
  EXPECT_THAT(sent<Dismiss>(first), ElementsAre(Dismiss{}));
  EXPECT_THAT(sent<Dismiss>(second), IsEmpty());
  join_and_load();
  EXPECT_THAT(sent<Dismiss>(second), ElementsAre(Dismiss{}));
}

TEST_F(ClusterTest, AutoFollowsTheWorkersWithoutComplaint) {
  start(kAutoReplicas, 2);
  const WorkerId a = join();
  EXPECT_THAT(cluster_->view().shortfall, HasSubstr("needs 2"));
  say(a, Heartbeat{});
  const WorkerId b = join();
  form({a, b});
  const size_t complaints = notices(Kind::kShortfall).size();
  const WorkerId c = join();
  say(c, Heartbeat{});
  EXPECT_THAT(sent<Echo>(a), ElementsAre(Echo{false}));
  EXPECT_THAT(sent<Echo>(c), ElementsAre(Echo{true}));
  EXPECT_EQ(cluster_->status().wanted_replicas, 1);
  const WorkerId d = join();
  form({c, d});
  EXPECT_EQ(cluster_->view().ready_replicas, 2);
  EXPECT_EQ(cluster_->status().wanted_replicas, 2);

  say(d, Leaving{});
  release({c});
  const ClusterView view = cluster_->view();
  EXPECT_EQ(std::tuple(view.ready_replicas, view.spares, view.failovers), std::tuple(1, 1, 0));
  EXPECT_EQ(view.shortfall, "");
  EXPECT_EQ(notices(Kind::kShortfall).size(), complaints);
}

TEST_F(ClusterTest, AReplicaSpansHostsOnlyOnceTheirWorkersHaveHadTimeToCome) {
  start(kAutoReplicas, 2);
  const auto join_at = [&](const char* host) {
    Hello hello = hello_of();
    hello.host = host;
    hello.host_workers = 2;
    return join(hello);
  };
  const WorkerId a0 = join_at("a");
  const WorkerId b0 = join_at("b");
  pass(10s, {}, {a0, b0});
  const WorkerId a1 = join_at("a");
  EXPECT_EQ(epoch_of(a0), epoch_of(a1));

  const WorkerId c0 = join_at("c");
  pass(29s, {}, {a0, a1, b0, c0});
  EXPECT_THAT(sent<Assign>(b0), IsEmpty());
  pass(1s, {}, {a0, a1, b0, c0});
  EXPECT_EQ(epoch_of(b0), epoch_of(c0));
}

TEST_F(ClusterTest, TotalsSurviveAReplicaAndGaugesDoNot) {
  start(1);
  const WorkerId worker = join_and_load();
  say(worker, Report{epoch_of(worker), {.stats = {.running = 1, .steps = 10}}});
  cluster_->disconnect(worker);
  EXPECT_EQ(cluster_->view().engine, (EngineStats{.steps = 10}));
  const WorkerId again = join_and_load();
  say(again, Report{epoch_of(again), {.stats = {.steps = 3}}});
  EXPECT_EQ(cluster_->view().engine.steps, 13);
}

}  // namespace
}  // namespace lockstep
