#include "coordinator/rpc/cluster_server.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <openssl/crypto.h>

#include <condition_variable>
#include <set>
#include <thread>

#include "lockstep/wire/cluster.grpc.pb.h"
#include "proto/cluster_stream.h"
#include "system/log.h"
#include "system/mailbox.h"

namespace lockstep {
namespace {

using Stream = grpc::ServerReaderWriter<wire::CoordinatorBatch, wire::WorkerBatch>;

constexpr std::chrono::milliseconds kTickInterval{50};
constexpr size_t kMaxLoggedStrangers = 64;
constexpr size_t kMaxQuotedBytes = 256;

std::optional<std::string_view> metadata_of(const grpc::ServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return std::nullopt;
  return std::string_view(found->second.data(), found->second.size());
}

std::string identity(std::string_view build, std::string_view name) {
  return fmt::format("build {} and --cluster-name '{}'", build.substr(0, kMaxQuotedBytes),
                     name.substr(0, kMaxQuotedBytes));
}

// Writes on a thread of its own, so that a worker that stops reading delays nobody. What gathers
// meanwhile is bounded by the requests that a replica may hold, until the worker is dropped.
class StreamLink final : public WorkerLink {
 public:
  StreamLink(grpc::ServerContext& context, Stream& stream)
      : context_(context), writer_([this, &stream] { write_to(stream); }) {}

  ~StreamLink() override { close(); }

  void send(CoordinatorMessage message) override { outbox_.post(std::move(message)); }

  void close() override {
    outbox_.close();
    context_.TryCancel();
  }

 private:
  void write_to(Stream& stream) {
    while (const auto messages = outbox_.take(std::chrono::hours(1))) {
      if (!write_batches<wire::CoordinatorBatch>(stream, *messages)) return close();
    }
  }

  grpc::ServerContext& context_;
  Mailbox<CoordinatorMessage> outbox_;
  std::jthread writer_;
};

class ClusterService final : public wire::Cluster::Service {
 public:
  ClusterService(ClusterServer::Options options, ClusterDispatcher& dispatcher)
      : options_(std::move(options)), dispatcher_(dispatcher) {}

  grpc::Status Join(grpc::ServerContext* context, Stream* stream) override {
    if (grpc::Status same = check_identity(*context); !same.ok()) return same;
    if (!has_token(*context)) {
      log_warning("refused a worker at {}: its cluster token is missing or wrong", context->peer());
      return {grpc::StatusCode::UNAUTHENTICATED, "the cluster token is missing or wrong"};
    }
    StreamLink link(*context, *stream);
    const WorkerId worker = dispatcher_.connect(link);
    for (wire::WorkerBatch batch; stream->Read(&batch);) {
      auto messages = decode_batch<WorkerMessage>(batch);
      if (!messages) {
        log_warning("dropping the worker at {}: {}", context->peer(), messages.error().message);
        break;
      }
      dispatcher_.receive(worker, std::move(*messages));
    }
    dispatcher_.disconnect(worker);
    return grpc::Status::CANCELLED;
  }

 private:
  bool has_token(const grpc::ServerContext& context) const {
    const std::string& token = options_.token;
    if (token.empty()) return true;
    const auto given = metadata_of(context, kClusterTokenKey);
    return given && given->size() == token.size() &&
           CRYPTO_memcmp(given->data(), token.data(), token.size()) == 0;
  }

  // It comes before the token, which an upgrade may change too. The build of a worker that states
  // none here is checked by the core.
  grpc::Status check_identity(const grpc::ServerContext& context) {
    const auto build = metadata_of(context, kClusterBuildKey).value_or(options_.build);
    const auto name = metadata_of(context, kClusterNameKey).value_or("");
    if (build == options_.build && name == options_.name) return grpc::Status::OK;
    const std::string theirs = identity(build, name);
    const std::string ours = identity(options_.build, options_.name);
    if (!has_token(context)) {
      return {grpc::StatusCode::FAILED_PRECONDITION,
              "it has another token, and another build or --cluster-name"};
    }
    // They ask again every second for as long as an upgrade lasts.
    const std::lock_guard lock(mutex_);
    if (strangers_.size() < kMaxLoggedStrangers && strangers_.insert(theirs).second) {
      log_info("turning away workers that have {}; this coordinator has {}", theirs, ours);
    }
    return {grpc::StatusCode::FAILED_PRECONDITION,
            fmt::format("it has {}, and this worker has {}", ours, theirs)};
  }

  const ClusterServer::Options options_;
  ClusterDispatcher& dispatcher_;
  std::mutex mutex_;
  std::set<std::string> strangers_;
};

void tick_until_stopped(const std::stop_token& stop, ClusterDispatcher& dispatcher) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!never.wait_for(lock, stop, kTickInterval, [&] { return stop.stop_requested(); })) {
    dispatcher.tick();
  }
}

std::shared_ptr<grpc::ServerCredentials> credentials_of(const TlsFiles& tls) {
  if (!tls.any()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

class GrpcClusterServer final : public ClusterServer {
 public:
  GrpcClusterServer(const Options& options, ClusterDispatcher& dispatcher)
      : service_(options, dispatcher), timer_(tick_until_stopped, std::ref(dispatcher)) {}

  ~GrpcClusterServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  Status listen(const Options& options) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(options.address.text(), credentials_of(options.tls), &port_);
    if (options.local_port) {
      builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &local_port_);
    }
    // Otherwise a second coordinator would share the port, and take half of the workers.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kMaxClusterMessageBytes);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (server_ && port_ != 0) return {};
    return unavailable(
        "cannot listen for workers on {}: the port is taken, or the address is not this host's; "
        "choose another with --cluster-port or --cluster-host{}",
        options.address.text(),
        options.tls.any() ? ". Or --cluster-tls-key is not the key of --cluster-tls-cert" : "");
  }

  int port() const override { return port_; }
  int local_port() const override { return local_port_; }

 private:
  ClusterService service_;
  std::jthread timer_;
  int port_ = 0;
  int local_port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<ClusterServer>> ClusterServer::start(const Options& options,
                                                            ClusterDispatcher& dispatcher) {
  if (options.tls.any() && options.tls.certificate.empty()) {
    return invalid("--cluster-tls-ca needs --cluster-tls-cert and --cluster-tls-key");
  }
  auto server = std::make_unique<GrpcClusterServer>(options, dispatcher);
  LS_TRY(server->listen(options));
  return server;
}

}  // namespace lockstep
