#pragma once

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/api/http/http_server.h"

namespace lockstep {

// One client's socket. A read is pending even while a reply is awaited, which is how a client
// that leaves is noticed at once.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp,
                                                  boost::asio::io_context::executor_type>;

  HttpConnection(Socket socket, HttpHandler& handler, size_t max_body_bytes);

  void start();
  void close();
  bool is_open() const { return socket_.is_open(); }
  // When the peer will have kept us waiting for too long.
  Clock::time_point deadline() const { return deadline_; }

 private:
  enum class Phase {
    kReceiving,
    kReplying,
    kLingering,  // all was sent; closing before the client does could destroy it in transit
  };

  void await_request();
  void read();
  void on_read(boost::system::error_code error, size_t bytes);
  void parse();
  void on_head();
  void on_request();
  void refuse(boost::system::error_code error);
  void send_early(HttpPart part);

  void poll();
  void send(HttpPart part);
  void append_head(const HttpPart& part);
  void write();
  void on_write(boost::system::error_code error);

  Socket socket_;
  HttpHandler& handler_;
  const size_t max_body_bytes_;
  Phase phase_ = Phase::kReceiving;
  Clock::time_point deadline_;

  std::array<char, 8192> received_;
  std::string inbox_;  // received and not yet parsed
  bool reading_ = false;
  std::optional<boost::beast::http::request_parser<boost::beast::http::string_body>> parser_;

  // About the current request.
  struct Exchange {
    HttpRequest request;
    std::unique_ptr<HttpReply> reply;
    bool head_received = false;
    bool keep_alive = false;
    bool can_chunk = false;
    bool omit_body = false;
    bool head_sent = false;
    bool chunked = false;
    bool last_queued = false;
  } exchange_;

  std::string outbox_;   // to be written next
  std::string writing_;  // being written; empty when no write is pending
};

}  // namespace lockstep
