#include "worker/comm/ucx/port.h"

#include <poll.h>

#include <algorithm>
#include <mutex>

#include "worker/comm/ucx/settings.h"

namespace lockstep::ucx {
namespace {

using namespace std::chrono_literals;

constexpr Tag kWholeTag = ~Tag{0};

Status checked(ucs_status_t status, std::string_view doing) {
  if (status == UCS_OK) return {};
  return internal_error("UCX failed {}: {}", doing, ucs_status_string(status));
}

Failure lost(int peer, ucs_status_t status) {
  return unavailable("lost the link to rank {}: {}", peer, ucs_status_string(status));
}

ucp_request_param_t host_transfer(uint32_t flags = 0) {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | flags,
          .memory_type = UCS_MEMORY_TYPE_HOST};
}

}  // namespace

Result<std::unique_ptr<Port>> Port::open() {
  // UCX fills process-wide tables as contexts and workers are made.
  static std::mutex opening;
  const std::lock_guard lock(opening);
  std::unique_ptr<Port> port(new Port);
  LS_TRY(port->create_context());
  LS_TRY(port->create_worker());
  return port;
}

Status Port::create_context() {
  ucp_config_t* config = nullptr;
  LS_TRY(checked(ucp_config_read(nullptr, nullptr, &config), "to read the UCX_* settings"));
  adjust(config);
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  const ucs_status_t status = ucp_init(&params, config, &context_);
  ucp_config_release(config);
  return checked(status, "to start (check UCX_TLS and UCX_NET_DEVICES)");
}

Status Port::create_worker() {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  LS_TRY(checked(ucp_worker_create(context_, &params, &worker_), "to open its devices"));
  LS_TRY(checked(ucp_worker_get_efd(worker_, &events_), "to report events"));
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  LS_TRY(checked(ucp_worker_query(worker_, &attributes), "to give its address"));
  address_.assign(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
  ucp_worker_release_address(worker_, attributes.address);
  return {};
}

Port::~Port() {
  const QuietLog quiet;
  if (worker_) {
    abandon();
    ucp_worker_destroy(worker_);
  }
  if (context_) ucp_cleanup(context_);
}

// Destroying the worker completes the closes. Progress must not: if a TCP peer hangs up on an
// endpoint that is closing, UCX 1.13 frees the endpoint and then uses it.
void Port::abandon() {
  for (void* request : requests_) ucp_request_cancel(worker_, request);
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE};
  for (const auto& [rank, peer] : peers_) {
    if (!peer.endpoint) continue;
    ucs_status_ptr_t closing = ucp_ep_close_nbx(peer.endpoint, &force);
    if (UCS_PTR_IS_PTR(closing)) requests_.push_back(closing);
  }
  for (void* request : requests_) ucp_request_free(request);
}

Status Port::connect(int peer, std::string_view address) {
  Peer& added = peers_[peer];
  const auto on_error = [](void* failed, ucp_ep_h, ucs_status_t status) {
    static_cast<Peer*>(failed)->status = status;
  };
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_error, &added}};
  const ucs_status_t status = ucp_ep_create(worker_, &params, &added.endpoint);
  if (status == UCS_OK) return {};
  return unavailable("cannot reach rank {}: {}", peer, ucs_status_string(status));
}

Status Port::reachable(int peer) const {
  const auto found = peers_.find(peer);
  if (found == peers_.end() || found->second.status == UCS_OK) return {};
  return lost(peer, found->second.status);
}

Result<Operation> Port::start(const Send& send, Tag tag) {
  LS_TRY(reachable(send.peer));
  const ucp_request_param_t params = host_transfer();
  return track(ucp_tag_send_nbx(peers_.at(send.peer).endpoint, send.data, send.bytes, tag, &params),
               {.peer = send.peer});
}

Result<Operation> Port::start(const Receive& receive, Tag tag) {
  // Only a request tells how many bytes came.
  const ucp_request_param_t params = host_transfer(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  return track(ucp_tag_recv_nbx(worker_, receive.data, receive.bytes, tag, kWholeTag, &params),
               {.peer = receive.peer, .expected_bytes = receive.bytes});
}

Result<Operation> Port::track(ucs_status_ptr_t request, Operation operation) {
  if (UCS_PTR_IS_ERR(request)) return lost(operation.peer, UCS_PTR_STATUS(request));
  if (request) requests_.push_back(request);
  operation.request = request;
  return operation;
}

std::optional<int64_t> Port::probe(Tag tag) {
  ucp_tag_recv_info_t info;
  if (!ucp_tag_probe_nb(worker_, tag, kWholeTag, /*remove=*/0, &info)) return std::nullopt;
  return info.length;
}

Result<bool> Port::ended(Operation& operation) {
  if (!operation.request) return true;
  const std::optional<int64_t> expected = operation.expected_bytes;
  ucp_tag_recv_info_t info{};
  const ucs_status_t status = expected ? ucp_tag_recv_request_test(operation.request, &info)
                                       : ucp_request_check_status(operation.request);
  if (status == UCS_INPROGRESS) return false;
  requests_.erase(std::ranges::find(requests_, operation.request));
  ucp_request_free(std::exchange(operation.request, nullptr));
  if (status != UCS_OK && status != UCS_ERR_MESSAGE_TRUNCATED) return lost(operation.peer, status);
  if (expected && (status != UCS_OK || static_cast<int64_t>(info.length) != *expected)) {
    return internal_error("rank {} sent {} than the {} bytes expected", operation.peer,
                          status == UCS_OK ? "fewer" : "more", *expected);
  }
  return true;
}

bool Port::progress() { return ucp_worker_progress(worker_) > 0; }

// No event tells of room in a peer's shared-memory queue, so UCX refuses to arm while a send waits
// for some. Nor does a shared-memory wake-up cross network namespaces. Time-outs cover both.
void Port::sleep(int wake, std::chrono::nanoseconds idle) {
  using std::chrono::nanoseconds;
  const bool armed = ucp_worker_arm(worker_) == UCS_OK;
  const nanoseconds patience =
      armed ? std::clamp<nanoseconds>(idle / 8, 1ms, 100ms) : std::min<nanoseconds>(idle / 64, 2ms);
  const timespec timeout{.tv_sec = 0, .tv_nsec = patience.count()};
  pollfd watched[] = {{.fd = wake, .events = POLLIN}, {.fd = events_, .events = POLLIN}};
  ppoll(watched, std::size(watched), &timeout, nullptr);
}

}  // namespace lockstep::ucx
