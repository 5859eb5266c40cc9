#include "coordinator/api/grpc/rpc_server.h"

#include <gmock/gmock.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <thread>

#include "coordinator/api/grpc/response_cutter.h"
#include "lockstep/v1/inference.grpc.pb.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// Always has another large response.
class Flood final : public Responder {
 public:
  explicit Flood(std::atomic<int>& open) : open_(open) {
    ++open_;
    response_.set_reasoning(std::string(1 << 20, 'a'));
  }
  ~Flood() override { --open_; }

  void add(RpcRequest) override {}
  Result<const ProtoMessage*> next() override { return &response_; }
  bool idle() const override { return false; }

 private:
  std::atomic<int>& open_;
  v1::GenerateResponse response_;
};

class RpcPort : public testing::Test {
 protected:
  void start(const RpcLimits& limits) {
    const RpcMethod method{"Generate", &v1::GenerateRequest::default_instance(),
                           [this](Responder::Wake) { return std::make_unique<Flood>(open_); }};
    server_ = RpcServer::start({.address = "127.0.0.1", .limits = limits},
                               {{"lockstep.v1.Inference", {method}}})
                  .value();
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = v1::Inference::NewStub(
        grpc::CreateCustomChannel(fmt::format("127.0.0.1:{}", server_->port()),
                                  grpc::InsecureChannelCredentials(), arguments));
  }

  void await_no_calls() {
    for (; open_ > 0; std::this_thread::sleep_for(5ms)) server_->check_time();
  }

  std::atomic<int> open_ = 0;
  std::unique_ptr<RpcServer> server_;
  std::unique_ptr<v1::Inference::Stub> stub_;
  v1::GenerateResponse response_;
};

TEST_F(RpcPort, CancelsACallWhoseClientStopsReading) {
  start({.write_time = 20ms});
  grpc::ClientContext context;
  const auto stream = stub_->Generate(&context, {});
  ASSERT_TRUE(stream->Read(&response_));
  await_no_calls();
  while (stream->Read(&response_)) continue;
  EXPECT_EQ(stream->Finish().error_code(), grpc::StatusCode::CANCELLED);
}

TEST_F(RpcPort, RefusesCallsPastItsLimitUntilOneEnds) {
  start({.calls = 1});
  grpc::ClientContext first, second, third;
  const auto held = stub_->Generate(&first, {});
  ASSERT_TRUE(held->Read(&response_));
  EXPECT_EQ(stub_->Generate(&second, {})->Finish().error_code(),
            grpc::StatusCode::RESOURCE_EXHAUSTED);
  first.TryCancel();
  await_no_calls();
  EXPECT_TRUE(stub_->Generate(&third, {})->Read(&response_));
}

TEST(ResponseCutter, LongReasoningTextAndCallsRebuild) {
  std::string text = "a";
  for (int i = 0; i < 500'000; ++i) text += "東";
  const ChoiceDelta delta{.reasoning = text,
                          .text = text,
                          .calls = {{0, "id0", "f", text + text}, {1, "id1", "g", ""}},
                          .finish = Finish::kStop,
                          .finished_with_calls = true};
  ResponseCutter cutter({.plan = std::make_shared<GenerationPlan>(), .choices = {delta}}, true,
                        false);
  std::string reasoning, content, names, arguments;
  v1::GenerateResponse sent, message;
  while (!cutter.done()) {
    EXPECT_EQ(message.finish_reason(), v1::FINISH_REASON_UNSPECIFIED);
    cutter.next(sent);
    EXPECT_LT(sent.ByteSizeLong(), size_t{2} << 20);
    ASSERT_TRUE(message.ParseFromString(sent.SerializeAsString()));  // needs whole characters
    reasoning += message.reasoning();
    content += message.output().text();
    for (const v1::ToolCallDelta& call : message.tool_calls()) {
      names += call.id() + call.name();
      arguments += call.arguments_json();
    }
  }
  EXPECT_TRUE(reasoning == text && content == text && arguments == text + text);
  EXPECT_EQ(names, "id0fid1g");
  EXPECT_EQ(message.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);
}

}  // namespace
}  // namespace lockstep
