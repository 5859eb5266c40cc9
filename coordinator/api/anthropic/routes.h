#pragma once

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"

namespace lockstep {

// Serves /v1/messages and what is under it, and passes every other path on to `others`. On any
// path, a key may come as x-api-key.
class AnthropicRoutes final : public HttpHandler {
 public:
  AnthropicRoutes(Generator& generator, ApiKeys api_keys, HttpHandler& others);

  std::optional<HttpPart> answer_head(const HttpRequest& head) override;
  std::unique_ptr<HttpReply> answer(HttpRequest request, Wake wake) override;
  HttpPart refuse(std::string_view path, int status, std::string_view reason) override;

 private:
  Generator& generator_;
  const ApiKeys api_keys_;
  HttpHandler& others_;
};

}  // namespace lockstep
