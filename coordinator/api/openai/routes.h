#pragma once

#include <cstdint>
#include <string>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"

namespace lockstep {

// Everything on the HTTP port: OpenAI's routes under /v1, the tokenizer's, the probes and the
// metrics.
class HttpRoutes final : public HttpHandler {
 public:
  HttpRoutes(Generator& generator, ApiKeys api_keys);

  std::optional<HttpPart> answer_head(const HttpRequest& head) override;
  std::unique_ptr<HttpReply> answer(HttpRequest request, Wake wake) override;
  HttpPart refuse(std::string_view path, int status, std::string_view reason) override;

 private:
  // nullopt: there is no such route.
  std::optional<HttpPart> get(std::string_view path) const;
  HttpPart health() const;
  HttpPart models(std::optional<std::string> name) const;

  Generator& generator_;
  const ApiKeys api_keys_;
  const int64_t started_;
};

}  // namespace lockstep
