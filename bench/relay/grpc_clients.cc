#include <grpcpp/create_channel.h>

#include <deque>
#include <thread>
#include <utility>

#include "bench/relay/clients.h"
#include "lockstep/v1/inference.grpc.pb.h"

namespace lockstep {
namespace {

std::unique_ptr<v1::Inference::Stub> new_connection(int port) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Otherwise channels to one address would share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return v1::Inference::NewStub(grpc::CreateCustomChannel(
      fmt::format("127.0.0.1:{}", port), grpc::InsecureChannelCredentials(), arguments));
}

class GrpcClients final : public RelayClients {
 public:
  GrpcClients(int port, int streams, int max_tokens, int streams_per_connection) {
    v1::GenerateRequest request;
    for (int i = 0; i < kPromptTokens; ++i) request.mutable_token_ids()->add_ids(i);
    request.mutable_options()->set_max_tokens(max_tokens);
    request.mutable_options()->set_ignore_eos(true);
    for (int stream = 0; stream < streams; ++stream) {
      if (stream % streams_per_connection == 0) stubs_.push_back(new_connection(port));
      request.mutable_token_ids()->set_ids(0, stream % 256);
      Call& call = calls_.emplace_back();
      call.reader = stubs_.back()->AsyncGenerate(&call.context, request, &queue_, &call);
    }
    reader_ = std::jthread([this] { read_until_ended(); });
  }

  ~GrpcClients() override {
    for (Call& call : calls_) call.context.TryCancel();
  }

 private:
  struct Call {
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> reader;
    v1::GenerateResponse response;
    bool started = false;
  };

  void read_until_ended() {
    void* tag = nullptr;
    for (bool ok = false; ended < std::ssize(calls_) && queue_.Next(&tag, &ok);) {
      Call& call = *static_cast<Call*>(tag);
      if (!ok) {
        ++ended;
        continue;
      }
      if (const int count = call.response.output().token_ids_size(); count > 0) {
        tokens += count;
        ++messages;
        if (!std::exchange(call.started, true)) ++started;
      }
      call.reader->Read(&call.response, &call);
    }
    queue_.Shutdown();
  }

  grpc::CompletionQueue queue_;
  std::deque<std::unique_ptr<v1::Inference::Stub>> stubs_;
  std::deque<Call> calls_;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<RelayClients> open_grpc_clients(int port, int streams, int max_tokens,
                                                int streams_per_connection) {
  return std::make_unique<GrpcClients>(port, streams, max_tokens, streams_per_connection);
}

}  // namespace lockstep
