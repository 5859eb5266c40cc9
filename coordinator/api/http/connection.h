#pragma once

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/api/http/http_server.h"
#include "coordinator/api/http/tls.h"

namespace lockstep {

class HttpConnection;

// What the connections of one server share. Only its thread uses this.
struct HttpPort {
  HttpHandler& handler;
  const HttpServer::Options options;
  const TlsContext tls;             // null: plain HTTP
  std::function<void()> make_room;  // brings held_bytes within its limit
  int admitted = 0;                 // connections that count toward the limit
  size_t held_bytes = 0;
  std::deque<std::weak_ptr<HttpConnection>> woken;  // streams with news, each at most once
  ConnectionReuse reuse = ConnectionReuse::kKeep;
};

// One client's socket. A read is pending even while a reply is awaited, which is how a client
// that leaves is noticed at once.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp,
                                                  boost::asio::io_context::executor_type>;

  HttpConnection(Socket socket, HttpPort& port);

  void start();
  void close();
  bool is_open() const { return socket_.is_open(); }
  bool is_idle() const { return phase_ == Phase::kReceiving && !exchange_.begun; }
  // false: it came when the port was full, and ends after one answer.
  bool is_admitted() const { return admitted_; }

  // Ends it if the peer has kept us waiting for too long.
  void check_deadlines(Clock::time_point now);

  // Of requests that have not arrived in full, or wait for their turn.
  size_t held_bytes() const { return held_bytes_; }
  // Refuses those requests, which brings that to zero.
  void drop_held_bytes();

 private:
  enum class Phase {
    kHandshaking,
    kReceiving,
    kReplying,
    kLingering,  // all was sent; closing before the client does could destroy it in transit
  };

  // Beast's own would reserve all that Content-Length promises, before any of it has come.
  struct GrowingBody : boost::beast::http::string_body {
    using Reserving = boost::beast::http::string_body::reader;
    struct reader : Reserving {
      using Reserving::Reserving;
      void init(const boost::optional<uint64_t>&, boost::system::error_code& error) { error = {}; }
    };
  };

  bool admit();
  void await_request();
  void read();
  void on_read(boost::system::error_code error, size_t bytes);
  bool decrypt(std::string_view bytes);
  void on_end_of_input();
  void count_held_bytes();
  void parse();
  void extend_deadline();
  void read_head();
  void on_head();
  void on_request();
  void refuse(boost::system::error_code error);
  void refuse(int status, std::string_view reason);
  void send_early(HttpPart part);

  void on_wake();
  static void post_turn(HttpPort& port, const Socket::executor_type& executor);
  void poll();
  void send(HttpPart part);
  void append_head(const HttpPart& part);
  void write();
  void on_write(boost::system::error_code error);
  void linger();

  Socket socket_;
  HttpPort& port_;
  std::optional<TlsSession> tls_;
  Phase phase_ = Phase::kHandshaking;
  bool admitted_ = false;
  bool woken_ = false;     // it is in the port's list
  size_t held_bytes_ = 0;  // its part of the port's
  Clock::time_point receive_deadline_;
  std::optional<Clock::time_point> send_deadline_;  // set while a write is pending

  std::array<char, 8192> received_;
  std::string inbox_;  // received and not yet parsed
  bool reading_ = false;
  std::optional<boost::beast::http::request_parser<GrowingBody>> parser_;

  // About the current request.
  struct Exchange {
    HttpRequest request;
    std::unique_ptr<HttpReply> reply;
    std::string cors;  // header lines
    Clock::time_point body_began;
    bool begun = false;
    bool head_received = false;
    bool keep_alive = false;
    bool can_chunk = false;
    bool omit_body = false;
    bool head_sent = false;
    bool chunked = false;
    bool last_queued = false;
  } exchange_;

  std::string outbox_;   // to be written next
  std::string writing_;  // being written, as the network carries it
};

}  // namespace lockstep
