#pragma once

#include <functional>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/core/cluster_status.h"

namespace lockstep {

// Serves the status page, at / and under /page/, and the state that it draws, at /status. Only the
// state needs a key. Every other path goes to `others`, and so do these if `source` is empty.
class StatusPageRoutes final : public HttpHandler {
 public:
  StatusPageRoutes(Generator& generator, ApiKeys api_keys, std::function<ClusterStatus()> source,
                   HttpHandler& others);

  std::optional<HttpPart> answer_head(const HttpRequest& head) override;
  std::unique_ptr<HttpReply> answer(HttpRequest request, Wake wake) override;
  HttpPart refuse(std::string_view path, int status, std::string_view reason) override;

 private:
  Result<HttpPart> state() const;

  Generator& generator_;
  const ApiKeys api_keys_;
  const std::function<ClusterStatus()> source_;
  HttpHandler& others_;
  // Worker ids and totals mean nothing across a restart, or across coordinators behind one address.
  const uint64_t instance_;
};

}  // namespace lockstep
