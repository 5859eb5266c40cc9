#include "proto/cluster_codec.h"

#include <cmath>
#include <limits>

#include "lockstep/wire/cluster.pb.h"
#include "proto/cluster_stream.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

template <class Message, class Value>
Value through_bytes(const Value& value) {
  Message sent;
  Message received;
  encode(value, sent);
  EXPECT_TRUE(received.ParseFromString(sent.SerializeAsString()));
  return must(decode(received));
}

// No field of these has its default value.
const LoadOrder kOrder{
    "/not/utf-8/\xff",
    {LoadFormat::kDummy, Numerics::kFast, Admission::kExperimental, VendorUse::kForced,
     DType::kQ8_0, DType::kE4M3, 1, 2, 3, 0.25, int64_t{1} << 40, false, Transport::kPeerBounce, 4,
     Speculation::kMtp, 5, true},
    {{2, 4}, 3, {5, 6, 7, 8}}};
const EngineStats kStats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
const Error kError{ErrorCode::kExhausted, "full \xfe"};

TEST(ClusterCodec, WorkerMessagesSurvive) {
  const float lowest = -std::numeric_limits<float>::infinity();
  const RequestUpdate update{~uint64_t{0},
                             {{1, -0.1f, {{2, -1e-40f}, {3, lowest}}}},
                             {{4, -2}},
                             5,
                             Finish::kLength,
                             kError,
                             std::chrono::microseconds(6)};
  const std::vector<WorkerMessage> messages{
      Hello{},
      Hello{"build", "host", 7, {"card", "sm_90", int64_t{80} << 30, "uuid"}, kOrder, 2, true, 8},
      Heartbeat{9, 8},
      Loaded{9, "print", std::string("\0\xff", 2)},
      Ready{9, {1, 2, 3, Transport::kUcx}, kStats},
      Broken{9, kError},
      Released{9},
      Report{9, {{update, {}, {.finish = Finish::kStop}}, kStats}},
      ExpertReport{9, {{1, 2, {{int64_t{1} << 40, 4}, {0, 0}}}, {3, kMaxExperts - 1, {{5, 6}}}}},
      Failed{kError},
      Leaving{},
      Leaving{std::chrono::seconds(15)}};
  for (const WorkerMessage& message : messages) {
    EXPECT_TRUE(through_bytes<wire::WorkerMessage>(message) == message) << message.index();
  }
}

TEST(ClusterCodec, CoordinatorMessagesSurvive) {
  const std::vector<CoordinatorMessage> messages{
      Welcome{std::chrono::milliseconds(7), std::chrono::milliseconds(8)},
      Echo{},
      Echo{true},
      Start{1, {"", "\xff"}},
      Release{1},
      Assign{},
      Assign{1, 2, kOrder},
      Submit{},
      Submit{1, {.logprobs = 0}},
      Submit{1, {2, {3, -4}, {5}, 6, {~uint64_t{0}, 7, 0.7f, 8, 0.9f}, {9}, 10, true}},
      Submit{1, {.sampling = {.min_p = 0.1f}, .rules = {{{1, -2}, {3, 4}}, 5, 6, 7, 8}}},
      Submit{1, {.grammar = "\xff", .cache_salt = std::string("\0\xfe", 2), .log_id = "\xfd"}},
      UseVocabulary{std::make_shared<const TokenBytes>(TokenBytes{"a", "", "\xff"})},
      Cancel{1, 2},
      Dismiss{},
      Dismiss{Error{ErrorCode::kInvalid, ""}}};
  for (const CoordinatorMessage& message : messages) {
    EXPECT_TRUE(through_bytes<wire::CoordinatorMessage>(message) == message) << message.index();
  }
}

TEST(ClusterCodec, KeepsTheSignOfZero) {
  const WorkerMessage message = Report{1, {{{.output = {{1, -0.0f}}}}}};
  const auto progress = std::get<Report>(through_bytes<wire::WorkerMessage>(message));
  EXPECT_TRUE(std::signbit(progress.report.updates.at(0).output.at(0).logprob));
}

TEST(ClusterCodec, RefusesWhatItCouldNotHaveWritten) {
  EXPECT_THAT(error_of(decode(wire::CoordinatorMessage())), HasSubstr("no known kind"));
  wire::WorkerMessage message;
  EXPECT_THAT(error_of(decode(message)), HasSubstr("no known kind"));
  wire::RequestUpdate& update = *message.mutable_report()->add_updates();
  update.set_finish(9);
  EXPECT_THAT(error_of(decode(message)), HasSubstr("finish reason"));
  update.add_output()->add_top_ids(1);
  EXPECT_THAT(error_of(decode(message)), HasSubstr("1 candidates and 0 logprobs"));
}

template <class Message, class Value>
std::string refusal_of(const Value& value) {
  Message message;
  encode(value, message);
  return error_of(decode(message));
}

TEST(ClusterCodec, RefusesACountOfDraftsThatNoFlagGives) {
  for (const int drafts : {0, kMaxDrafts + 1}) {
    const CoordinatorMessage assign = Assign{.order = {.options = {.max_drafts = drafts}}};
    EXPECT_THAT(refusal_of<wire::CoordinatorMessage>(assign), HasSubstr("drafts"));
  }
}

TEST(ClusterCodec, RefusesImpossiblePartsAndLoads) {
  const std::pair<ModelPart, const char*> parts[] = {{{{0, 1}}, "no replica has"},
                                                     {{{2, 3}}, "no replica has"},
                                                     {{{2, 4}, 4}, "no rank 4"},
                                                     {{{2, 4}, 0, {1, 1}}, "positive shares"},
                                                     {{{1, 2}, 0, {1, 0}}, "positive shares"}};
  for (const auto& [part, words] : parts) {
    const CoordinatorMessage assign = Assign{.order = {.part = part}};
    EXPECT_THAT(refusal_of<wire::CoordinatorMessage>(assign), HasSubstr(words));
  }
  const std::pair<std::vector<LayerLoads>, const char*> reports[] = {
      {{LayerLoads{-1, 0}}, "no model has"},
      {{LayerLoads{0, kMaxExperts, {{1, 1}}}}, "no model has"},
      {{LayerLoads{0, INT32_MAX, {{1, 1}}}}, "no model has"},
      {{LayerLoads{0, 0, {{-1, 0}}}}, "negative"},
      {std::vector<LayerLoads>(1025), "1025 layers"}};
  for (const auto& [layers, words] : reports) {
    EXPECT_THAT(refusal_of<wire::WorkerMessage>(WorkerMessage(ExpertReport{1, layers})),
                HasSubstr(words));
  }
  wire::WorkerMessage message;
  message.mutable_expert_report()->add_layers()->add_tokens(1);
  EXPECT_THAT(error_of(decode(message)), HasSubstr("reads of 0"));
}

struct RecordingStream {
  bool Write(const wire::CoordinatorBatch& batch) {
    batches.push_back(must(decode_batch<CoordinatorMessage>(batch)));
    return true;
  }

  std::vector<std::vector<CoordinatorMessage>> batches;
};

TEST(ClusterStream, CutsABatchOnceItIsLarge) {
  const Assign large{.order = {.model = std::string(kBatchBytes, 'x')}};
  RecordingStream stream;
  write_batches<wire::CoordinatorBatch>(
      stream, std::vector<CoordinatorMessage>{Welcome{}, large, Cancel{1, 2}, Dismiss{}});
  const decltype(stream.batches) expected{{Welcome{}, large}, {Cancel{1, 2}, Dismiss{}}};
  EXPECT_TRUE(stream.batches == expected);
}

}  // namespace
}  // namespace lockstep
