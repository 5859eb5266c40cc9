#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "checkpoint/hub/settings.h"

namespace lockstep {

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string redirect;                        // an absolute URL, or empty

  bool ok() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;  // empty if absent
};

// Takes the next bytes of a successful response's body.
using BodySink = std::function<Status(const HttpResponse&, std::span<const std::byte>)>;

// Makes one request at a time, reusing connections, and never follows a redirect. The token goes
// only to the endpoint's own scheme, host and port. A network failure is ErrorCode::kUnavailable.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings);

  Result<HttpResponse> head(const std::string& url);
  // Asks for the body from byte `offset` on.
  Result<HttpResponse> get(const std::string& url, int64_t offset, const BodySink& sink);

 private:
  Result<HttpResponse> perform(const std::string& url, int64_t offset, const BodySink* sink);

  const HubSettings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but unreserved characters and those in `keep`.
std::string url_encode(std::string_view text, std::string_view keep = "");

}  // namespace lockstep
