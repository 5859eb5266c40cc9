#include "worker/rpc/coordinator_client.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <set>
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

// Each attempt has a channel of its own, and so skips gRPC's back-off.
std::shared_ptr<grpc::Channel> open_channel(const CoordinatorAccess& coordinator,
                                            const HostPort& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A host's http_proxy is there for downloads, and not for the cluster's own traffic.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(kMaxClusterMessageBytes);
  const TlsFiles& tls = coordinator.tls;
  // The certificate names the host as it was typed.
  if (tls.any() && address != coordinator.address) {
    arguments.SetSslTargetNameOverride(coordinator.address.host);
  }
  const auto credentials = tls.any()
                               ? grpc::SslCredentials({tls.authority, tls.key, tls.certificate})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + address.text(), credentials, arguments);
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

StreamEnd run_stream(const CoordinatorAccess& coordinator, const HostPort& address,
                     MemberDriver& member) {
  const auto stub = wire::Cluster::NewStub(open_channel(coordinator, address));
  grpc::ClientContext context;
  if (!coordinator.token.empty()) context.AddMetadata(kClusterTokenKey, coordinator.token);
  context.AddMetadata(kClusterBuildKey, coordinator.build);
  context.AddMetadata(kClusterNameKey, coordinator.cluster_name);
  StreamLink link(context);
  member.connect(link);  // first, so that the member can give up on a connection that hangs
  const std::unique_ptr<Stream> stream = stub->Join(&context);
  std::jthread writer([&] { link.write_to(*stream); });
  const bool welcomed = read_into(member, *stream, link, address);
  member.disconnect();
  link.stop_writing();
  writer.join();
  return {welcomed, explain(stream->Finish())};
}

// The lookup cannot be interrupted, so a member that leaves abandons it.
Result<std::vector<HostPort>> look_up(const HostPort& name, MemberDriver& member) {
  std::packaged_task<Result<std::vector<HostPort>>()> task([name] { return resolve(name); });
  auto found = task.get_future();
  std::thread(std::move(task)).detach();
  while (found.wait_for(kFirstRetry) != std::future_status::ready) {
    if (member.outcome()) return std::vector<HostPort>();
  }
  return found.get();
}

// What came of trying the name's addresses in turn, up to one that welcomed the member.
struct Search {
  bool welcomed = false;
  std::set<std::string> reasons;
  std::optional<Error> refusal;  // one that waiting will not mend
};

Search search(const CoordinatorAccess& coordinator, MemberDriver& member) {
  const auto addresses = look_up(coordinator.address, member);
  if (!addresses) return {.reasons = {addresses.error().message}};
  Search found;
  for (const HostPort& address : *addresses) {
    const auto [welcomed, reason] = run_stream(coordinator, address, member);
    if (welcomed || member.outcome()) return {welcomed, {reason.message}};
    if (reason.code != ErrorCode::kUnavailable) found.refusal = reason;
    found.reasons.insert(address == coordinator.address
                             ? reason.message
                             : fmt::format("{}: {}", address.host, reason.message));
  }
  return found;
}

}  // namespace

Status stay_joined(const CoordinatorAccess& coordinator, MemberDriver& member) {
  const std::string name = coordinator.address.text();
  std::set<std::string> last_reasons;
  for (auto pause = kFirstRetry;; pause = std::min(2 * pause, kLongestRetry)) {
    Search found = search(coordinator, member);
    if (auto outcome = member.outcome()) return *outcome;
    if (found.refusal) return within("cannot join " + name, *found.refusal);
    for (const std::string& reason : found.reasons) {
      if (found.welcomed) {
        log_warning("lost the coordinator, and will join it again: {}", reason);
        pause = kFirstRetry;
      } else if (!last_reasons.contains(reason)) {
        log_info("waiting for the coordinator at {}: {}", name, reason);
      }
    }
    last_reasons = std::move(found.reasons);
    if (auto outcome = member.outcome(pause)) return *outcome;
  }
}

}  // namespace lockstep
