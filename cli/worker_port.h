#pragma once

#include <functional>
#include <memory>
#include <string>

#include "coordinator/api/http/http_server.h"
#include "system/host_port.h"
#include "worker/member/member.h"

namespace lockstep {

// Kubernetes stops an old worker for each new one that is ready. So a spare is ready only in a
// cluster that serves: half a replica cannot stand in for a whole one.
inline bool is_ready(WorkerPhase phase) {
  return phase == WorkerPhase::kServing || phase == WorkerPhase::kSpare;
}

// A worker's /livez, /health and /metrics.
class WorkerPort final : private HttpHandler {
 public:
  // Both are called on the port's thread, and must not block.
  WorkerPort(std::function<WorkerPhase()> phase, std::function<std::string()> metrics);

  Status open(const HostPort& address);

 private:
  std::optional<HttpPart> answer_head(const HttpRequest& head) override;
  std::unique_ptr<HttpReply> answer(HttpRequest request, Wake wake) override;
  HttpPart refuse(std::string_view path, int status, std::string_view reason) override;

  const std::function<WorkerPhase()> phase_;
  const std::function<std::string()> metrics_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace lockstep
