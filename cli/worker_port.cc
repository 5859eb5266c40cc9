#include "cli/worker_port.h"

#include <cstdlib>
#include <utility>

#include "system/log.h"

namespace lockstep {

WorkerPort::WorkerPort(std::function<WorkerPhase()> phase, std::function<std::string()> metrics)
    : phase_(std::move(phase)), metrics_(std::move(metrics)) {}

Status WorkerPort::open(const HostPort& address) {
  auto server = HttpServer::start({.host = address.host,
                                   .port = address.port,
                                   .max_body_bytes = 1 << 10,
                                   .max_held_bytes = 1 << 20,
                                   .max_connections = 64,
                                   .receive_timeout = std::chrono::seconds(10)},
                                  *this);
  if (!server) return unavailable("{} (--host and --port move it)", server.error().message);
  server_ = std::move(*server);
  log_info("probes and metrics at http://{}", HostPort{address.host, server_->port()}.text());
  return {};
}

std::optional<HttpPart> WorkerPort::answer_head(const HttpRequest& head) {
  if (head.path != "/livez" && head.path != "/health" && head.path != "/metrics") {
    return refuse(head.path, 404, "a worker has only /livez, /health and /metrics");
  }
  if (head.method != "GET") {
    HttpPart part = refuse(head.path, 405, "this route takes only GET");
    part.headers = "Allow: GET, HEAD\r\n";
    return part;
  }
  if (head.path == "/livez") return HttpPart{.body = R"({"status":"alive"})"};
  if (head.path == "/metrics") {
    return HttpPart{.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = metrics_()};
  }
  const WorkerPhase phase = phase_();
  return HttpPart{.status = is_ready(phase) ? 200 : 503,
                  .body = fmt::format(R"({{"status":"{}","phase":"{}"}})",
                                      is_ready(phase) ? "ready" : "not ready", name_of(phase))};
}

// Never reached: answer_head() answers every request.
std::unique_ptr<HttpReply> WorkerPort::answer(HttpRequest, Wake) { std::abort(); }

HttpPart WorkerPort::refuse(std::string_view /*path*/, int status, std::string_view reason) {
  return {.status = status,
          .content_type = "text/plain; charset=utf-8",
          .body = fmt::format("{}\n", reason)};
}

}  // namespace lockstep
