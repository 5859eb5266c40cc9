#include "coordinator/core/router.h"

#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "base/cache_group.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// `pages` pages that only texts of the same topic share.
std::vector<TokenId> text(int topic, int pages) {
  std::vector<TokenId> tokens(pages * kPageTokens);
  std::iota(tokens.begin(), tokens.end(), topic * 100'000);
  return tokens;
}

std::vector<TokenId> operator+(std::vector<TokenId> left, const std::vector<TokenId>& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class RouterTest : public testing::Test {
 protected:
  void start(int replicas, EngineOptions engine = {}) {
    options_.engine = engine;
    options_.replicas = std::max(replicas, 2);
    router_.emplace(options_, replicas_, commands_);
    while (replicas-- > 0) add();
  }

  Epoch add(std::string family = "a", int context = 1024, int pages = 1000) {
    Replica& replica = replicas_[++last_epoch_];
    replica.epoch = last_epoch_;
    replica.ranks.emplace_back();
    replica.family = std::move(family);
    replica.info = EngineInfo{.max_model_len = context};
    replica.stats.pages = pages;
    route();
    return last_epoch_;
  }

  void kill(Epoch epoch) {
    replicas_.erase(epoch);
    router_->recall(epoch);
    route();
  }

  void leave(Epoch epoch) {
    replicas_.at(epoch).leaving = true;
    route();
  }

  RequestId submit(std::vector<TokenId> prompt = {1}) {
    const RequestId id = must(router_->admit({.prompt = std::move(prompt), .max_tokens = 500}));
    route();
    return id;
  }

  void produce(RequestId id, const std::vector<TokenId>& output, std::optional<Finish> end = {}) {
    RequestUpdate update{.id = id, .finish = end};
    for (const TokenId token : output) update.output.push_back({token});
    router_->relay(where_.at(id), std::move(update));
    if (end) where_.erase(id);
    route();
  }

  void finish(RequestId id) { produce(id, {}, Finish::kLength); }

  Epoch serve(std::vector<TokenId> prompt, const std::vector<TokenId>& output = {}) {
    const RequestId id = submit(std::move(prompt));
    const Epoch epoch = where_.at(id);
    produce(id, output, Finish::kLength);
    return epoch;
  }

  // Requests that have each been running through two deaths, in a cluster with no replica left.
  std::vector<RequestId> make_suspects(int count) {
    std::vector<RequestId> ids;
    const Epoch first = add();
    while (count-- > 0) ids.push_back(submit());
    kill(first);
    kill(add());
    return ids;
  }

  std::vector<RequestId> on(Epoch epoch) const {
    std::vector<RequestId> ids;
    for (const auto& [id, place] : where_) {
      if (place == epoch) ids.push_back(id);
    }
    return ids;
  }

  void route() {
    router_->route();
    for (const Outgoing& send : std::exchange(commands_.sends, {})) {
      if (const auto* sent = std::get_if<Submit>(&send.message)) {
        where_[sent->request.id] = sent->epoch;
      }
    }
  }

  std::vector<std::string> errors() const {
    std::vector<std::string> messages;
    for (const RequestUpdate& update : commands_.updates) {
      if (update.error) messages.push_back(update.error->message);
    }
    return messages;
  }

  ClusterOptions options_;
  Replicas replicas_;
  Commands commands_;
  std::optional<Router> router_;
  std::map<RequestId, Epoch> where_;  // the replica that each was last sent to
  Epoch last_epoch_ = kNoEpoch;
};

TEST(PrefixMarks, AreFewAndCoverMostOfAnyLength) {
  const std::vector<PrefixMark> all = prefix_marks(text(0, 8192));
  EXPECT_EQ(all.size(), 48);
  EXPECT_THAT(prefix_marks(std::vector<TokenId>(kPageTokens - 1)), IsEmpty());
  for (int pages = 1; pages < 300; ++pages) {
    const std::vector<PrefixMark> marks = prefix_marks(text(0, pages));
    EXPECT_GT(5 * marks.back().pages, 4 * pages);
    EXPECT_EQ(marks.back().key, all[marks.size() - 1].key);
  }
  EXPECT_NE(prefix_marks(text(1, 1) + text(0, 1))[1].key,
            prefix_marks(text(2, 1) + text(0, 1))[1].key);
}

TEST(PrefixIndex, KeepsTheLatestHoldersAsItGrowsToItsBound) {
  PrefixIndex index;
  const std::vector<PrefixMark> marks = prefix_marks(text(0, 4));
  for (Epoch epoch = 1; epoch <= 5; ++epoch) index.note(epoch, 100, marks);
  EXPECT_LT(index.bytes(), 16 << 10);
  index.note(6, int64_t{1} << 30, marks);
  EXPECT_EQ(index.bytes(), PrefixIndex::kMaxBytes);
  EXPECT_THAT(index.holders(marks[3]), ElementsAre(6, 5, 4, 3));
  index.forget(5);
  EXPECT_THAT(index.holders(marks[3]), ElementsAre(6, 4, 3, kNoEpoch));
}

TEST(PrefixIndex, ForgetsWhatACacheNoLongerHasRoomFor) {
  PrefixIndex index;
  index.note(9, 10'000, {});  // so that the table itself has room
  const auto marks = [](int topic) { return prefix_marks(text(topic, 8)); };
  index.note(1, 24, marks(0));
  for (int repeats = 0; repeats < 10; ++repeats) index.note(1, 24, marks(1));
  index.note(1, 24, marks(2));
  EXPECT_EQ(index.holders(marks(0).back())[0], 1);
  index.note(1, 24, marks(3));
  EXPECT_EQ(index.holders(marks(0).back())[0], kNoEpoch);
  EXPECT_EQ(index.holders(marks(1).back())[0], 1);
}

TEST_F(RouterTest, UnrelatedPromptsTakeTurnsAndConversationsStay) {
  start(3);
  for (int topic = 1; topic <= 3; ++topic) EXPECT_EQ(serve(text(topic, 4)), topic);
  for (const int topic : {3, 3, 1, 2}) EXPECT_EQ(serve(text(topic, 4) + text(9, 1)), topic);
}

TEST_F(RouterTest, OutputCountsAsPrefixAndTheLongestPrefixWins) {
  start(2);
  const std::vector<TokenId> short_prompt{1, 2, 3};
  const Epoch first = serve(short_prompt, text(1, 8));
  const Epoch second = serve(short_prompt, text(1, 2) + text(2, 6));
  ASSERT_NE(first, second);
  EXPECT_EQ(serve(short_prompt + text(1, 2) + text(2, 6)), second);
  EXPECT_EQ(serve(short_prompt + text(1, 8)), first);
  EXPECT_EQ(serve(short_prompt + text(1, 8)), first);
}

TEST_F(RouterTest, NoAffinityWithoutPrefixCaching) {
  start(2, {.enable_prefix_caching = false});
  const Epoch first = serve(text(1, 8));
  EXPECT_NE(serve(text(1, 8)), first);
}

TEST_F(RouterTest, OneSystemPromptSpreadsOverAllReplicas) {
  start(8);
  for (int topic = 1; topic <= 4; ++topic) submit(text(0, 32) + text(topic, 1));
  EXPECT_EQ(router_->load(1), 4);
  for (int topic = 5; topic <= 160; ++topic) submit(text(0, 32) + text(topic, 1));
  for (Epoch epoch = 1; epoch <= 8; ++epoch) EXPECT_NEAR(router_->load(epoch), 20, 8);
}

TEST_F(RouterTest, AffinityYieldsToAFreePlaceInABatchAndWhenLittleIsShared) {
  start(2, {.max_num_seqs = 2});
  const std::vector ids{submit(text(1, 8)), submit(text(1, 8)), submit(text(1, 8))};
  EXPECT_THAT(on(2), ElementsAre(ids[2]));
  for (const RequestId id : ids) finish(id);
  const RequestId first = submit(text(2, 1) + text(3, 31));
  const RequestId second = submit(text(2, 1) + text(4, 31));
  EXPECT_NE(where_.at(first), where_.at(second));
}

TEST_F(RouterTest, APrefixDrawsNothingToAReplicaThatIsLeavingOrGone) {
  start(3);
  leave(serve(text(1, 8)));
  EXPECT_EQ(serve(text(1, 8)), 2);
  kill(2);
  EXPECT_EQ(serve(text(1, 8)), 3);
}

TEST_F(RouterTest, OnlyAnExactStreamIsBoundToItsFamily) {
  for (const Numerics numerics : {Numerics::kExact, Numerics::kFast}) {
    replicas_.clear();
    start(1, {.numerics = numerics});
    const RequestId id = submit();
    produce(id, {7});
    const Epoch other = add("b");
    kill(where_.at(id));
    EXPECT_EQ(router_->load(other), numerics == Numerics::kFast);
    router_->expire(0s);
    EXPECT_EQ(router_->awaited_family() == "a", numerics == Numerics::kExact);
  }
}

TEST_F(RouterTest, AStrandedRequestBlocksNoOtherAndFailsInTime) {
  start(1);
  submit();
  kill(1);
  const Epoch shorter = add("a", 100);
  const RequestId later = submit();
  EXPECT_THAT(on(shorter), ElementsAre(later));
  router_->expire(0s);
  router_->expire(options_.failover_timeout - 1ms);
  EXPECT_THAT(errors(), IsEmpty());
  router_->expire(options_.failover_timeout);
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("none that could continue")));
}

TEST_F(RouterTest, AfterTwoDeathsEachRunsAloneAndOnlyTheCulpritFails) {
  start(0);
  const std::vector<RequestId> ids = make_suspects(2);
  const Epoch third = add();
  EXPECT_THAT(on(third), ElementsAre(ids[0]));
  kill(third);
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("3 workers died")));
  EXPECT_THAT(on(add()), ElementsAre(ids[1]));
  finish(ids[1]);
  EXPECT_EQ(router_->live(), 0);
}

TEST_F(RouterTest, SuspectsAndOtherRequestsTakeTurnsOnOneReplica) {
  start(0, {.max_num_seqs = 2});
  const std::vector<RequestId> suspects = make_suspects(2);
  const Epoch epoch = add();
  std::vector<RequestId> others;
  for (int i = 0; i < 6; ++i) others.push_back(submit());
  EXPECT_THAT(on(epoch), ElementsAre(suspects[0]));
  EXPECT_EQ(router_->queued(), 7);
  finish(suspects[0]);
  EXPECT_THAT(on(epoch), ElementsAre(others[0], others[1], others[2], others[3]));
  for (int i = 0; i < 4; ++i) finish(others[i]);
  EXPECT_THAT(on(epoch), ElementsAre(suspects[1]));
  finish(suspects[1]);
  EXPECT_THAT(on(epoch), ElementsAre(others[4], others[5]));
}

TEST_F(RouterTest, SuspectsTakeAtMostHalfOfTheReplicas) {
  start(0);
  make_suspects(5);
  for (int i = 0; i < 5; ++i) add();
  EXPECT_EQ(router_->queued(), 3);
  const RequestId other = submit();
  EXPECT_THAT(on(where_.at(other)), ElementsAre(other));
}

TEST_F(RouterTest, AReservationEndsWithACancelADeathOrADrain) {
  start(0);
  const std::vector<RequestId> suspects = make_suspects(3);
  const RequestId other = submit();
  const Epoch dying = add();
  router_->cancel(suspects[0]);
  route();
  kill(dying);
  const Epoch leaving = add();
  EXPECT_THAT(on(leaving), ElementsAre(other));
  const Epoch staying = add();
  leave(leaving);
  EXPECT_THAT(on(staying), ElementsAre(suspects[1]));
  EXPECT_THAT(errors(), IsEmpty());
}

TEST_F(RouterTest, WaitingOnAReplicaAndDrainsCountNoDeath) {
  start(1, {.max_num_seqs = 1});
  const RequestId running = submit();
  const RequestId waiting = submit();
  for (int drains = 0; drains < kMaxDeaths; ++drains) {
    leave(last_epoch_);
    kill(last_epoch_);
    add();
  }
  kill(last_epoch_);
  EXPECT_THAT(on(add()), ElementsAre(running, waiting));
  kill(last_epoch_);
  // Only `running` is a suspect now, so `waiting` goes ahead of it.
  EXPECT_THAT(on(add()), ElementsAre(waiting));
  EXPECT_THAT(errors(), IsEmpty());
}

TEST_F(RouterTest, APrefixDrawsOnlyRequestsWithItsSalt) {
  start(2);
  const auto serve_salted = [&](std::string salt) {
    const RequestId id =
        must(router_->admit({.prompt = text(1, 8), .cache_salt = std::move(salt)}));
    route();
    const Epoch epoch = where_.at(id);
    finish(id);
    return epoch;
  };
  const Epoch first = serve_salted("a");
  const Epoch second = serve_salted("b");
  EXPECT_NE(second, first);
  EXPECT_EQ(serve_salted("b"), second);
  EXPECT_EQ(serve_salted("a"), first);
  EXPECT_EQ(serve_salted("a"), first);
}

TEST_F(RouterTest, AStreamGetsTheVocabularyOnceBeforeItsFirstGrammar) {
  start(1);
  const auto sent_for = [&](std::string grammar) {
    must(router_->admit({.prompt = {1}, .grammar = std::move(grammar)}));
    router_->dispatch();
    std::string kinds;
    for (const Outgoing& send : std::exchange(commands_.sends, {})) {
      kinds += std::holds_alternative<UseVocabulary>(send.message) ? 'V' : 'S';
    }
    return kinds;
  };
  EXPECT_THAT(error_of(router_->admit({.prompt = {1}, .grammar = "g"})), HasSubstr("tokenizer"));
  router_->use_vocabulary(std::make_shared<const TokenBytes>());
  EXPECT_EQ(sent_for(""), "S");
  EXPECT_EQ(sent_for("g"), "VS");
  EXPECT_EQ(sent_for("h"), "S");
  router_->end_stream(replicas_.at(1).leader());
  EXPECT_EQ(sent_for("g"), "VS");
}

}  // namespace
}  // namespace lockstep
