#include "coordinator/api/http/http_server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/system/system_error.hpp>
#include <cerrno>
#include <thread>
#include <vector>

#include "coordinator/api/http/connection.h"
#include "system/log.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

// Before the open connections get their turn, so that spare ones are answered before they make way.
constexpr int kAcceptsPerTurn = 16;

// Sockets are made with SOCK_CLOEXEC, which Asio does not set: a worker started by this process
// would otherwise hold the port, and clients' connections, open.
class BeastServer final : public HttpServer {
 public:
  // Throws boost::system::system_error if the port cannot be had.
  BeastServer(const Options& options, TlsContext tls, HttpHandler& handler)
      : port_{handler, options, std::move(tls), [this] { make_room(); }} {
    listen(resolve(options));
    accept();
    sweep();
    thread_ = std::thread([this] { context_.run(); });
  }

  ~BeastServer() override { BeastServer::stop(); }

  std::string address() const override { return endpoint_.address().to_string(); }
  int port() const override { return endpoint_.port(); }

  void set_reuse(ConnectionReuse reuse) override {
    asio::post(context_, [this, reuse] {
      port_.reuse = reuse;
      if (reuse != ConnectionReuse::kNever) return;
      for (const Connection& connection : connections_) {
        if (connection->is_idle()) connection->close();
      }
    });
  }

  void stop() override {
    if (!thread_.joinable()) return;
    context_.stop();
    thread_.join();
    error_code ignored;
    acceptor_.close(ignored);
    for (const auto& connection : connections_) connection->close();
  }

 private:
  using Connection = std::shared_ptr<HttpConnection>;

  // Of a name's addresses, such as localhost's two, IPv4 is the one that every client tries.
  tcp::endpoint resolve(const Options& options) {
    const auto found = tcp::resolver(context_).resolve(options.host, std::to_string(options.port),
                                                       tcp::resolver::passive);
    for (const auto& entry : found) {
      if (entry.endpoint().address().is_v4()) return entry.endpoint();
    }
    return found.begin()->endpoint();
  }

  void listen(const tcp::endpoint& endpoint) {
    const int descriptor =
        ::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0) throw boost::system::system_error(errno, boost::system::system_category());
    acceptor_.assign(endpoint.protocol(), descriptor);
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    endpoint_ = acceptor_.local_endpoint();
  }

  void accept() {
    for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
      const int descriptor = ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
      if (descriptor >= 0) {
        adopt(descriptor);
      } else if (errno == EAGAIN) {
        acceptor_.async_wait(tcp::acceptor::wait_read, [this](error_code) { accept(); });
        return;
      } else if (errno != EINTR && errno != ECONNABORTED) {
        log_warning("cannot accept an HTTP connection: {}", std::system_category().message(errno));
        return accept_after(500ms);
      }
    }
    accept_after(0ms);
  }

  void accept_after(std::chrono::milliseconds pause) {
    retry_timer_.expires_after(pause);
    retry_timer_.async_wait([this](error_code) { accept(); });
  }

  void adopt(int descriptor) {
    HttpConnection::Socket socket(context_.get_executor());
    error_code error;
    socket.assign(endpoint_.protocol(), descriptor, error);
    if (error) {
      ::close(descriptor);
      return;
    }
    auto connection = std::make_shared<HttpConnection>(std::move(socket), port_);
    if (std::ssize(connections_) > 2 * (port_.admitted + kSpareConnections)) forget_closed();
    connections_.push_back(connection);
    connection->start();
    if (!connection->is_admitted()) keep_as_spare(std::move(connection));
  }

  // The oldest makes way, so that silent clients cannot keep a probe out.
  void keep_as_spare(Connection connection) {
    std::erase_if(spares_, [](const Connection& c) { return c->is_admitted() || !c->is_open(); });
    if (std::ssize(spares_) == kSpareConnections) spares_.front()->close();
    spares_.push_back(std::move(connection));
  }

  // The largest goes, so that a few half-sent bodies cannot keep ordinary requests out.
  void make_room() {
    while (port_.held_bytes > port_.options.max_held_bytes) {
      (*std::ranges::max_element(connections_, {}, &HttpConnection::held_bytes))->drop_held_bytes();
    }
  }

  void forget_closed() {
    std::erase_if(connections_, [](const Connection& c) { return !c->is_open(); });
  }

  // One timer for all connections, so that sending a token sets none.
  void sweep() {
    const auto now = HttpConnection::Clock::now();
    for (const Connection& connection : connections_) connection->check_deadlines(now);
    forget_closed();
    sweep_timer_.expires_after(1s);
    sweep_timer_.async_wait([this](error_code) { sweep(); });
  }

  HttpPort port_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  tcp::endpoint endpoint_;
  asio::steady_timer retry_timer_{context_};
  asio::steady_timer sweep_timer_{context_};
  std::vector<Connection> connections_;
  std::vector<Connection> spares_;  // those of them that were not admitted, oldest first
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::start(const Options& options,
                                                      HttpHandler& handler) {
  TlsContext tls;
  if (options.tls.any()) {
    LS_ASSIGN(tls, make_tls_context(options.tls));
  }
  try {
    return std::make_unique<BeastServer>(options, std::move(tls), handler);
  } catch (const boost::system::system_error& error) {
    return unavailable("cannot listen for HTTP on {}:{}: {}", options.host, options.port,
                       error.code().message());
  }
}

}  // namespace lockstep
