#include "coordinator/api/http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/error.hpp>
#include <boost/beast/http/status.hpp>
#include <iterator>
#include <utility>

namespace lockstep {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using namespace std::chrono_literals;

// Longer than proxies and client pools keep a connection, so that they are the ones to close it.
constexpr auto kIdleTimeout = 620s;
constexpr auto kReceiveTimeout = 60s;  // between the bytes of a request
constexpr auto kSendTimeout = 300s;    // for one piece of a response
constexpr auto kLingerTimeout = 30s;

constexpr uint32_t kMaxHeadBytes = 64 << 10;
// Unparsed input: pipelined requests, or a line of chunked framing.
constexpr size_t kMaxInboxBytes = 2 * kMaxHeadBytes;

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

HttpConnection::HttpConnection(Socket socket, HttpHandler& handler, size_t max_body_bytes)
    : socket_(std::move(socket)), handler_(handler), max_body_bytes_(max_body_bytes) {}

void HttpConnection::start() {
  error_code ignored;
  socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  await_request();
}

void HttpConnection::close() {
  exchange_.reply.reset();
  error_code ignored;
  socket_.close(ignored);
}

void HttpConnection::await_request() {
  phase_ = Phase::kReceiving;
  deadline_ = Clock::now() + kIdleTimeout;
  parser_.emplace();
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(max_body_bytes_);
  parse();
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
  if (error) {
    // A client may shut down its sending side and still read a response that is on its way.
    if (error != asio::error::eof || !exchange_.last_queued) close();
    exchange_.keep_alive = false;
    return;
  }
  if (phase_ == Phase::kReceiving || exchange_.keep_alive) inbox_.append(received_.data(), bytes);
  parse();
  read();
}

void HttpConnection::parse() {
  while (phase_ == Phase::kReceiving && !inbox_.empty()) {
    // Some clients send a blank line after a body.
    if (!parser_->got_some()) inbox_.erase(0, inbox_.find_first_not_of("\r\n"));
    if (inbox_.empty()) return;
    deadline_ = Clock::now() + kReceiveTimeout;
    error_code error;
    inbox_.erase(0, parser_->put(asio::buffer(inbox_), error));
    if (error == http::error::need_more && inbox_.size() <= kMaxInboxBytes) return;
    if (error) return refuse(error);
    if (parser_->is_header_done() && !exchange_.head_received) on_head();
    if (phase_ == Phase::kReceiving && parser_->is_done()) on_request();
  }
}

void HttpConnection::on_head() {
  const auto& head = parser_->get();
  const std::string_view target = view_of(head.target());
  exchange_.head_received = true;
  exchange_.keep_alive = head.keep_alive();
  exchange_.can_chunk = head.version() >= 11;
  exchange_.omit_body = head.method() == http::verb::head;
  exchange_.request = {
      .method = std::string(exchange_.omit_body ? "GET" : view_of(head.method_string())),
      .path = std::string(target.substr(0, target.find('?'))),
      .authorization = std::string(view_of(head[http::field::authorization]))};

  if (auto part = handler_.answer_head(exchange_.request)) return send_early(std::move(*part));
  if (!parser_->is_done() && boost::beast::iequals(head[http::field::expect], "100-continue")) {
    outbox_ += "HTTP/1.1 100 Continue\r\n\r\n";
    write();
  }
}

void HttpConnection::on_request() {
  phase_ = Phase::kReplying;
  deadline_ = Clock::time_point::max();
  exchange_.request.body = std::move(parser_->get().body());
  parser_.reset();
  const auto wake = [executor = socket_.get_executor(), weak = weak_from_this()] {
    asio::post(executor, [weak] {
      if (const auto self = weak.lock()) self->poll();
    });
  };
  exchange_.reply = handler_.answer(std::move(exchange_.request), wake);
  poll();
}

void HttpConnection::refuse(error_code error) {
  exchange_.keep_alive = false;
  if (error == http::error::body_limit) {
    send_early(handler_.refuse(413, fmt::format("the body is over {} bytes", max_body_bytes_)));
  } else if (error == http::error::header_limit) {
    send_early(handler_.refuse(431, fmt::format("the headers are over {} bytes", kMaxHeadBytes)));
  } else {
    send_early(handler_.refuse(400, "this is not valid HTTP/1.1: " + error.message()));
  }
}

// An unread body stands between us and the next request, so the connection ends if there is one.
void HttpConnection::send_early(HttpPart part) {
  phase_ = Phase::kReplying;
  exchange_.keep_alive = exchange_.keep_alive && parser_->is_done();
  if (!exchange_.keep_alive) inbox_.clear();
  send(std::move(part));
}

void HttpConnection::poll() {
  if (!exchange_.reply || exchange_.last_queued || !writing_.empty()) return;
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
  exchange_.last_queued = part.last;
  write();
}

void HttpConnection::append_head(const HttpPart& part) {
  const auto out = std::back_inserter(outbox_);
  fmt::format_to(out, "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", part.status,
                 view_of(http::obsolete_reason(http::int_to_status(part.status))),
                 part.content_type, part.headers);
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
  if (!writing_.empty()) return;
  writing_ = std::exchange(outbox_, {});
  deadline_ = Clock::now() + kSendTimeout;
  asio::async_write(
      socket_, asio::buffer(writing_),
      [self = shared_from_this()](error_code error, size_t) { self->on_write(error); });
}

void HttpConnection::on_write(error_code error) {
  std::string().swap(writing_);
  if (error || !is_open()) return close();
  if (!outbox_.empty()) return write();
  if (phase_ != Phase::kReplying) return;
  if (!exchange_.last_queued) {
    deadline_ = Clock::time_point::max();
    return poll();
  }
  if (std::exchange(exchange_, {}).keep_alive) return await_request();
  phase_ = Phase::kLingering;
  deadline_ = Clock::now() + kLingerTimeout;
  inbox_.clear();
  socket_.shutdown(Socket::shutdown_send, error);
  read();
}

}  // namespace lockstep
