#include "coordinator/api/http/connection.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/error.hpp>
#include <boost/beast/http/status.hpp>
#include <iterator>
#include <utility>

#include "coordinator/api/http/cors.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using namespace std::chrono_literals;

// Longer than proxies and client pools keep a connection, so that they are the ones to close it.
constexpr auto kIdleTimeout = 620s;
constexpr auto kSendTimeout = 300s;  // for one piece of a response
constexpr auto kLingerTimeout = 30s;
// Each this many bytes of a body earn it a second beyond the receive time-out.
constexpr size_t kLeastBodyRate = 16 << 10;

constexpr uint32_t kMaxHeadBytes = 64 << 10;
// Unparsed input: pipelined requests, or a line of chunked framing.
constexpr size_t kMaxInboxBytes = 2 * kMaxHeadBytes;

constexpr int kStreamsPerTurn = 8;

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

HttpConnection::HttpConnection(Socket socket, HttpPort& port)
    : socket_(std::move(socket)), port_(port) {}

void HttpConnection::start() {
  error_code ignored;
  socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  admit();
  if (!port_.tls) return await_request();
  tls_.emplace(port_.tls);
  receive_deadline_ = Clock::now() + port_.options.receive_timeout;
  read();
}

void HttpConnection::close() {
  if (std::exchange(admitted_, false)) --port_.admitted;
  phase_ = Phase::kLingering;
  exchange_ = {};
  parser_.reset();
  inbox_.clear();
  count_held_bytes();
  error_code ignored;
  socket_.close(ignored);
}

void HttpConnection::check_deadlines(Clock::time_point now) {
  if (send_deadline_ && *send_deadline_ < now) return close();
  if (receive_deadline_ >= now || !is_open()) return;
  if (phase_ != Phase::kReceiving || !exchange_.begun) return close();
  refuse(408, "the request came too slowly");
}

void HttpConnection::drop_held_bytes() {
  if (phase_ == Phase::kReceiving) {
    return refuse(429, fmt::format("the server holds {} bytes of unfinished requests, and this is "
                                   "the largest",
                                   port_.options.max_held_bytes));
  }
  // Pipelined requests: a client sends them again when the connection ends without their answers.
  exchange_.keep_alive = false;
  inbox_.clear();
  count_held_bytes();
  read();
}

bool HttpConnection::admit() {
  if (!admitted_ && port_.admitted < port_.options.max_connections) {
    admitted_ = true;
    ++port_.admitted;
  }
  return admitted_;
}

void HttpConnection::await_request() {
  phase_ = Phase::kReceiving;
  receive_deadline_ = Clock::now() + (admitted_ ? kIdleTimeout : port_.options.receive_timeout);
  parser_.emplace();
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(port_.options.max_body_bytes);
  parse();
  count_held_bytes();
  read();
}

void HttpConnection::read() {
  // With a full inbox, reading pauses until the reply is out.
  if (reading_ || !is_open() || inbox_.size() > kMaxInboxBytes) return;
  reading_ = true;
  socket_.async_read_some(
      asio::buffer(received_),
      [self = shared_from_this()](error_code error, size_t bytes) { self->on_read(error, bytes); });
}

void HttpConnection::on_read(error_code error, size_t bytes) {
  reading_ = false;
  if (!is_open()) return;
  if (error) return error == asio::error::eof ? on_end_of_input() : close();
  if (phase_ == Phase::kLingering) return read();
  if (!tls_) {
    inbox_.append(received_.data(), bytes);
  } else if (!decrypt({received_.data(), bytes})) {
    return;
  }
  if (phase_ == Phase::kReplying && !exchange_.keep_alive) inbox_.clear();
  parse();
  count_held_bytes();
  port_.make_room();
  read();
}

// Returns whether the peer may send more.
bool HttpConnection::decrypt(std::string_view bytes) {
  const TlsSession::State state = tls_->receive(bytes, inbox_);
  if (state == TlsSession::State::kFailed) {
    outbox_.clear();
    linger();
    return false;
  }
  if (tls_->has_output()) write();
  if (phase_ == Phase::kHandshaking && tls_->established()) await_request();
  if (state == TlsSession::State::kOpen) return true;
  parse();
  on_end_of_input();
  return false;
}

// A client may shut down its sending side and still read a response that is on its way.
void HttpConnection::on_end_of_input() {
  if (!exchange_.last_queued) return close();
  exchange_.keep_alive = false;
}

void HttpConnection::count_held_bytes() {
  if (inbox_.empty() && inbox_.capacity() > 4 * received_.size()) inbox_.shrink_to_fit();
  size_t bytes = inbox_.size();
  if (parser_) {
    const HttpRequest& head = exchange_.request;
    bytes += head.method.size() + head.path.size() + head.authorization.size() +
             head.api_key.size() + parser_->get().body().size();
  }
  port_.held_bytes += bytes - std::exchange(held_bytes_, bytes);
}

void HttpConnection::parse() {
  while (phase_ == Phase::kReceiving && !inbox_.empty()) {
    // Some clients send a blank line after a body.
    if (!parser_->got_some()) inbox_.erase(0, inbox_.find_first_not_of("\r\n"));
    if (inbox_.empty()) return;
    error_code error;
    inbox_.erase(0, parser_->put(asio::buffer(inbox_), error));
    extend_deadline();
    if (error == http::error::need_more && inbox_.size() <= kMaxInboxBytes) return;
    if (error) return refuse(error);
    if (parser_->is_header_done() && !exchange_.head_received) on_head();
    if (phase_ == Phase::kReceiving && parser_->is_done()) on_request();
  }
}

// A head has one time-out for all of it. A body earns more time only as fast as it grows.
void HttpConnection::extend_deadline() {
  const auto now = Clock::now();
  const auto timeout = port_.options.receive_timeout;
  if (!std::exchange(exchange_.begun, true)) receive_deadline_ = now + timeout;
  if (!exchange_.head_received) return;
  const std::chrono::milliseconds earned(parser_->get().body().size() * 1000 / kLeastBodyRate);
  receive_deadline_ = std::min(now, exchange_.body_began + earned) + timeout;
}

void HttpConnection::read_head() {
  const auto& head = parser_->get();
  const std::string_view target = view_of(head.target());
  exchange_.head_received = true;
  exchange_.keep_alive = head.keep_alive();
  exchange_.can_chunk = head.version() >= 11;
  exchange_.omit_body = head.method() == http::verb::head;
  exchange_.cors = cors_headers(port_.options.allowed_origins, view_of(head[http::field::origin]));
  exchange_.request = {
      .method = std::string(exchange_.omit_body ? "GET" : view_of(head.method_string())),
      .path = std::string(target.substr(0, target.find('?'))),
      .authorization = std::string(view_of(head[http::field::authorization])),
      .api_key = std::string(view_of(head["x-api-key"]))};
}

void HttpConnection::on_head() {
  read_head();
  if (!admit()) exchange_.keep_alive = false;
  auto& head = parser_->get();
  if (head.method() == http::verb::options && !exchange_.cors.empty()) {
    return send_early(cors_preflight_reply());
  }
  if (auto part = port_.handler.answer_head(exchange_.request)) return send_early(std::move(*part));
  if (!admitted_) {
    return refuse(429, fmt::format("the server has {} connections open, which is its limit",
                                   port_.options.max_connections));
  }
  if (!parser_->is_done() && boost::beast::iequals(head[http::field::expect], "100-continue")) {
    outbox_ += "HTTP/1.1 100 Continue\r\n\r\n";
    write();
  }
  head.base() = {};  // short fields take many times their size
  exchange_.body_began = Clock::now();
  extend_deadline();
}

void HttpConnection::on_request() {
  phase_ = Phase::kReplying;
  receive_deadline_ = Clock::time_point::max();
  exchange_.request.body = std::move(parser_->get().body());
  parser_.reset();
  const auto wake = [executor = socket_.get_executor(), weak = weak_from_this()] {
    asio::post(executor, [weak] {
      if (const auto self = weak.lock()) self->on_wake();
    });
  };
  exchange_.reply = port_.handler.answer(std::move(exchange_.request), wake);
  poll();
}

void HttpConnection::refuse(error_code error) {
  if (error == http::error::body_limit) {
    if (!exchange_.head_received) read_head();  // Content-Length alone was too much
    refuse(413, fmt::format("the body is over {} bytes", port_.options.max_body_bytes));
  } else if (error == http::error::header_limit) {
    refuse(431, fmt::format("the headers are over {} bytes", kMaxHeadBytes));
  } else {
    refuse(400, "this is not valid HTTP/1.1: " + error.message());
  }
}

void HttpConnection::refuse(int status, std::string_view reason) {
  exchange_.keep_alive = false;
  send_early(port_.handler.refuse(exchange_.request.path, status, reason));
}

// An unread body stands between us and the next request, so the connection ends if there is one.
void HttpConnection::send_early(HttpPart part) {
  phase_ = Phase::kReplying;
  receive_deadline_ = Clock::time_point::max();
  exchange_.keep_alive = exchange_.keep_alive && parser_->is_done();
  parser_.reset();
  if (!exchange_.keep_alive) inbox_.clear();
  count_held_bytes();
  send(std::move(part));
}

// A step wakes every stream at once. They are served a few at a time, so that a new request, or a
// first token, does not wait for a thousand writes.
void HttpConnection::on_wake() {
  if (!exchange_.head_sent) return poll();
  if (std::exchange(woken_, true)) return;
  port_.woken.push_back(weak_from_this());
  if (port_.woken.size() == 1) post_turn(port_, socket_.get_executor());
}

void HttpConnection::post_turn(HttpPort& port, const Socket::executor_type& executor) {
  asio::post(executor, [&port, executor] {
    for (int i = 0; i < kStreamsPerTurn && !port.woken.empty(); ++i) {
      if (const auto connection = port.woken.front().lock()) {
        connection->woken_ = false;
        connection->poll();
      }
      port.woken.pop_front();
    }
    if (!port.woken.empty()) post_turn(port, executor);
  });
}

void HttpConnection::poll() {
  if (!exchange_.reply || exchange_.last_queued || send_deadline_) return;
  if (auto part = exchange_.reply->poll()) send(std::move(*part));
}

void HttpConnection::send(HttpPart part) {
  if (!std::exchange(exchange_.head_sent, true)) append_head(part);
  if (exchange_.omit_body) part.body.clear();
  if (!exchange_.chunked) {
    outbox_ += part.body;
  } else if (!part.body.empty()) {
    fmt::format_to(std::back_inserter(outbox_), "{:x}\r\n", part.body.size());
    outbox_.append(part.body).append("\r\n");
  }
  if (exchange_.chunked && part.last) outbox_ += "0\r\n\r\n";
  if (part.last && exchange_.keep_alive && port_.reuse == ConnectionReuse::kNever) {
    // The head promised otherwise. Corked, the end of the connection arrives with that of the
    // response, before the client can send another request.
    exchange_.keep_alive = false;
    const int on = 1;
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_CORK, &on, sizeof on);
  }
  exchange_.last_queued = part.last;
  write();
}

void HttpConnection::append_head(const HttpPart& part) {
  if (port_.reuse != ConnectionReuse::kKeep) exchange_.keep_alive = false;
  const auto out = std::back_inserter(outbox_);
  fmt::format_to(out, "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}", part.status,
                 view_of(http::obsolete_reason(http::int_to_status(part.status))),
                 part.content_type, part.headers, exchange_.cors);
  if (part.last) {
    fmt::format_to(out, "Content-Length: {}\r\n", part.body.size());
  } else if (exchange_.can_chunk) {
    exchange_.chunked = true;
    outbox_ += "Transfer-Encoding: chunked\r\n";
  } else {
    exchange_.keep_alive = false;  // in HTTP/1.0, closing is what ends a stream
  }
  outbox_ += exchange_.keep_alive ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n";
}

void HttpConnection::write() {
  if (send_deadline_) return;
  writing_ = std::exchange(outbox_, {});
  if (tls_) writing_ = tls_->seal(writing_);
  send_deadline_ = Clock::now() + kSendTimeout;
  asio::async_write(
      socket_, asio::buffer(writing_),
      [self = shared_from_this()](error_code error, size_t) { self->on_write(error); });
}

void HttpConnection::on_write(error_code error) {
  std::string().swap(writing_);
  send_deadline_.reset();
  if (error || !is_open()) return close();
  if (!outbox_.empty() || (tls_ && tls_->has_output())) return write();
  if (phase_ == Phase::kLingering) socket_.shutdown(Socket::shutdown_send, error);
  if (phase_ != Phase::kReplying) return;
  if (!exchange_.last_queued) return poll();
  if (std::exchange(exchange_, {}).keep_alive) return await_request();
  if (tls_) tls_->end();
  linger();
}

// The sending side is shut down once this last write, which may be empty, is out.
void HttpConnection::linger() {
  phase_ = Phase::kLingering;
  receive_deadline_ = Clock::now() + kLingerTimeout;
  exchange_ = {};
  parser_.reset();
  inbox_.clear();
  count_held_bytes();
  write();
  read();
}

}  // namespace lockstep
