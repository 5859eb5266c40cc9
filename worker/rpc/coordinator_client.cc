#include "worker/rpc/coordinator_client.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "lockstep/wire/cluster.grpc.pb.h"
#include "proto/cluster_stream.h"
#include "system/log.h"

namespace lockstep {
namespace {

using Stream = grpc::ClientReaderWriter<wire::WorkerBatch, wire::CoordinatorBatch>;

constexpr std::chrono::milliseconds kFirstRetry{50};
constexpr std::chrono::milliseconds kLongestRetry{1000};

// Each attempt has a channel of its own, and so looks the name up again and skips gRPC's back-off.
std::shared_ptr<grpc::Channel> open_channel(const HostPort& coordinator) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A host's http_proxy is there for downloads, and not for the cluster's own traffic.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(kMaxClusterMessageBytes);
  return grpc::CreateCustomChannel("dns:///" + coordinator.text(),
                                   grpc::InsecureChannelCredentials(), arguments);
}

void write_with_heartbeats(Mailbox<WorkerMessage>& outbox, Stream& stream) {
  while (auto messages = outbox.take(kHeartbeatInterval)) {
    if (messages->empty()) messages->emplace_back(Heartbeat{});
    if (!write_batches<wire::WorkerBatch>(stream, *messages)) return outbox.close();
  }
}

// Returns true if the coordinator closed the stream or it broke, and false if we are to close it.
bool read_into(Member& member, Stream& stream, const std::function<void()>& on_welcome) {
  for (wire::CoordinatorBatch batch; stream.Read(&batch);) {
    auto messages = decode_batch<CoordinatorMessage>(batch);
    if (!messages) {
      log_warning("{}", messages.error().message);
      return false;
    }
    for (CoordinatorMessage& message : *messages) {
      const bool dismissed = std::holds_alternative<Dismiss>(message);
      if (std::holds_alternative<Welcome>(message)) on_welcome();
      member.handle(std::move(message));
      if (dismissed) return false;
    }
  }
  return true;
}

Error explain(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNAUTHENTICATED:
      return {ErrorCode::kDenied, status.error_message() + "; set --cluster-token"};
    case grpc::StatusCode::UNIMPLEMENTED:
      return {ErrorCode::kInvalid, "this is not a coordinator's --cluster-port"};
    default:
      return {ErrorCode::kUnavailable, status.error_message()};
  }
}

}  // namespace

CoordinatorClient::CoordinatorClient(HostPort coordinator, std::string token, Member& member)
    : coordinator_(std::move(coordinator)), token_(std::move(token)), member_(member) {}

Status CoordinatorClient::run() {
  auto pause = kFirstRetry;
  while (!member_.outcome()) {
    const auto [joined, reason] = run_stream();
    if (member_.outcome()) break;
    if (reason.code != ErrorCode::kUnavailable) {
      return within("cannot join " + coordinator_.text(), reason);
    }
    if (joined) {
      log_warning("lost the coordinator, and will join it again: {}", reason.message);
      pause = kFirstRetry;
    } else if (pause == kFirstRetry) {
      log_info("waiting for the coordinator at {}: {}", coordinator_.text(), reason.message);
    }
    std::unique_lock lock(mutex_);
    wake_.wait_for(lock, pause, [&] { return stopped_; });
    pause = std::min(2 * pause, kLongestRetry);
  }
  return *member_.outcome();
}

void CoordinatorClient::leave() {
  if (member_.leave()) return;
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  if (context_) context_->TryCancel();
  wake_.notify_all();
}

CoordinatorClient::StreamEnd CoordinatorClient::run_stream() {
  const auto stub = wire::Cluster::NewStub(open_channel(coordinator_));
  grpc::ClientContext context;
  if (!token_.empty()) context.AddMetadata(kClusterTokenKey, token_);
  watch(&context);
  const std::unique_ptr<Stream> stream = stub->Join(&context);

  Mailbox<WorkerMessage> outbox;
  member_.attach(outbox);
  std::jthread writer([&] { write_with_heartbeats(outbox, *stream); });
  bool joined = false;
  const bool ended = read_into(member_, *stream, [&] {
    joined = true;
    log_info("joined the coordinator at {}", coordinator_.text());
  });
  if (!ended) context.TryCancel();
  member_.detach();
  outbox.close();
  writer.join();

  const grpc::Status status = stream->Finish();
  watch(nullptr);
  return {joined, explain(status)};
}

void CoordinatorClient::watch(grpc::ClientContext* context) {
  const std::lock_guard lock(mutex_);
  context_ = context;
  if (context && stopped_) context->TryCancel();
}

}  // namespace lockstep
