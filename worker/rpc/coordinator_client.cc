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
// Well within the time that a restarted coordinator waits for its workers to gather.
constexpr std::chrono::milliseconds kLongestRetry{800};

// Each attempt has a channel of its own, and so looks the name up again and skips gRPC's back-off.
std::shared_ptr<grpc::Channel> open_channel(const CoordinatorAccess& coordinator) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A host's http_proxy is there for downloads, and not for the cluster's own traffic.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(kMaxClusterMessageBytes);
  const TlsFiles& tls = coordinator.tls;
  const auto credentials = tls.any()
                               ? grpc::SslCredentials({tls.authority, tls.key, tls.certificate})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + coordinator.address.text(), credentials, arguments);
}

// Messages gather here until the stream is open, and while a write is blocked.
class StreamLink final : public CoordinatorLink {
 public:
  explicit StreamLink(grpc::ClientContext& context) : context_(context) {}

  void send(WorkerMessage message) override { outbox_.post(std::move(message)); }

  void close() override {
    stop_writing();
    context_.TryCancel();
  }

  void stop_writing() { outbox_.close(); }

  void write_to(Stream& stream) {
    while (const auto messages = outbox_.take(std::chrono::hours(1))) {
      if (!write_batches<wire::WorkerBatch>(stream, *messages)) return stop_writing();
    }
  }

 private:
  grpc::ClientContext& context_;
  Mailbox<WorkerMessage> outbox_;
};

Error explain(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNAUTHENTICATED:
      return {ErrorCode::kDenied, status.error_message() + "; set --cluster-token"};
    case grpc::StatusCode::UNIMPLEMENTED:
      return {ErrorCode::kInvalid, "this is not a coordinator's --cluster-port"};
    case grpc::StatusCode::CANCELLED:
      return {ErrorCode::kUnavailable, "it fell silent, or closed the stream"};
    default:
      return {ErrorCode::kUnavailable, status.error_message()};
  }
}

// Returns whether the member was welcomed.
bool read_into(MemberDriver& member, Stream& stream, StreamLink& link, const HostPort& address) {
  bool welcomed = false;
  for (wire::CoordinatorBatch batch; stream.Read(&batch);) {
    auto messages = decode_batch<CoordinatorMessage>(batch);
    if (!messages) {
      log_warning("{}", messages.error().message);
      link.close();
      continue;
    }
    for (const CoordinatorMessage& message : *messages) {
      if (std::holds_alternative<Welcome>(message)) {
        welcomed = true;
        log_info("joined the coordinator at {}", address.text());
      } else if (const auto* release = std::get_if<Release>(&message)) {
        log_info("released from epoch {}; keeping the weights", release->epoch);
      }
    }
    member.receive(std::move(*messages));
  }
  return welcomed;
}

struct StreamEnd {
  bool welcomed = false;
  Error reason;
};

StreamEnd run_stream(const CoordinatorAccess& coordinator, MemberDriver& member) {
  const auto stub = wire::Cluster::NewStub(open_channel(coordinator));
  grpc::ClientContext context;
  if (!coordinator.token.empty()) context.AddMetadata(kClusterTokenKey, coordinator.token);
  StreamLink link(context);
  member.connect(link);  // first, so that the member can give up on a connection that hangs
  const std::unique_ptr<Stream> stream = stub->Join(&context);
  std::jthread writer([&] { link.write_to(*stream); });
  const bool welcomed = read_into(member, *stream, link, coordinator.address);
  member.disconnect();
  link.stop_writing();
  writer.join();
  return {welcomed, explain(stream->Finish())};
}

}  // namespace

Status stay_joined(const CoordinatorAccess& coordinator, MemberDriver& member) {
  const std::string address = coordinator.address.text();
  std::string last_reason;
  for (auto pause = kFirstRetry;; pause = std::min(2 * pause, kLongestRetry)) {
    const auto [welcomed, reason] = run_stream(coordinator, member);
    if (auto outcome = member.outcome()) return *outcome;
    if (reason.code != ErrorCode::kUnavailable) return within("cannot join " + address, reason);
    if (welcomed) {
      log_warning("lost the coordinator, and will join it again: {}", reason.message);
      pause = kFirstRetry;
    } else if (reason.message != last_reason) {
      log_info("waiting for the coordinator at {}: {}", address, reason.message);
    }
    last_reason = reason.message;
    if (auto outcome = member.outcome(pause)) return *outcome;
  }
}

}  // namespace lockstep
