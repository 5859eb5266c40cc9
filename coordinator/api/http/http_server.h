#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "system/tls_files.h"

namespace lockstep {

struct HttpRequest {
  std::string method;  // HEAD is given as GET, and the server drops the reply's body
  std::string path;    // without the query, not percent-decoded
  std::string authorization;
  std::string api_key;  // the header x-api-key
  std::string body;
};

// A whole response, or a piece of a streamed one. Only the first piece's head is used. The views
// are of constants, so no client's text can reach a header.
struct HttpPart {
  int status = 200;
  std::string_view content_type = "application/json";
  std::string_view headers;  // further lines, each ending in CRLF
  std::string body;
  bool last = true;
};

// A response in the making. It is destroyed when all of it was sent, or the client has left.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Called whenever the connection could send. nullopt: nothing until the next wake.
  virtual std::optional<HttpPart> poll() = 0;
};

// Handlers and replies run on the server's one thread, so they must not block.
class HttpHandler {
 public:
  // Schedules a poll(). Any thread may call it for as long as the server exists.
  using Wake = std::function<void()>;

  virtual ~HttpHandler() = default;

  // Sees a request before its body is read, and may answer it there and then.
  virtual std::optional<HttpPart> answer_head(const HttpRequest& head) = 0;
  virtual std::unique_ptr<HttpReply> answer(HttpRequest request, Wake wake) = 0;

  // The response to a request that is not HTTP, or is past a limit. `path` is empty if unknown.
  virtual HttpPart refuse(std::string_view path, int status, std::string_view reason) = 0;
};

// A load balancer that stops sending connections here leaves the open ones where they are.
enum class ConnectionReuse {
  kKeep,
  kOnceMore,  // each ends with the next response that begins, which says so
  kNever,     // idle ones are closed, and the others as their responses end
};

// HTTP/1.1 on one thread.
class HttpServer {
 public:
  // Connections beyond max_connections, which are open just long enough to be answered.
  static constexpr int kSpareConnections = 128;

  struct Options {
    std::string host;
    int port = 0;  // 0 takes a free one
    size_t max_body_bytes = 0;
    // Of unfinished requests, over all connections. Beyond it, the largest is refused.
    size_t max_held_bytes = 0;
    // Beyond it, only what answer_head() answers is served, such as probes.
    int max_connections = 0;
    // For a TLS handshake, for a whole head, and for a pause in a body.
    std::chrono::milliseconds receive_timeout{};
    TlsFiles tls;                              // contents
    std::vector<std::string> allowed_origins;  // for CORS
  };

  // `handler` must outlive the server.
  static Result<std::unique_ptr<HttpServer>> start(const Options& options, HttpHandler& handler);

  virtual ~HttpServer() = default;

  // What was bound: the host as a numeric address, and the port.
  virtual std::string address() const = 0;
  virtual int port() const = 0;

  // Any thread may call it.
  virtual void set_reuse(ConnectionReuse reuse) = 0;

  // Closes the port and every connection, and joins the thread. Wakes stay harmless.
  virtual void stop() = 0;
};

}  // namespace lockstep
