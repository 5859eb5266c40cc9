#include <arpa/inet.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "bench/relay/clients.h"

namespace lockstep {
namespace {

std::string request_text(int stream, int max_tokens) {
  std::string prompt = std::to_string(stream % 256);
  for (int i = 1; i < RelayClients::kPromptTokens; ++i) prompt += fmt::format(",{}", i);
  const std::string body = fmt::format(
      R"({{"model":"relay","prompt":[{}],"max_tokens":{},"stream":true,"ignore_eos":true,)"
      R"("return_token_ids":true}})",
      prompt, max_tokens);
  return fmt::format(
      "POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
      "Content-Length: {}\r\n\r\n{}",
      body.size(), body);
}

// A server's chunk holds whole events, so no framing falls inside a line. Text cannot imitate the
// key, since JSON escapes its quotes.
int64_t tokens_in(std::string_view line) {
  constexpr std::string_view kKey = R"("token_ids":[)";
  const size_t key = line.find(kKey);
  if (key == line.npos) return 0;
  line.remove_prefix(key + kKey.size());
  const std::string_view ids = line.substr(0, line.find(']'));
  return ids.empty() ? 0 : 1 + std::ranges::count(ids, ',');
}

class HttpClients final : public RelayClients {
 public:
  explicit HttpClients(int streams) : connections_(streams) {}

  ~HttpClients() override {
    reader_ = {};
    for (const Connection& connection : connections_) close(connection.socket);
    close(poller_);
  }

  Status open(int port, int max_tokens) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    reader_ = std::jthread([this](const std::stop_token& stop) { read_until(stop); });
    for (int stream = 0; Connection & connection : connections_) {
      const std::string request = request_text(stream++, max_tokens);
      const int fd = connection.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
      epoll_event event{EPOLLIN, {.ptr = &connection}};
      if (fd < 0 || connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
          send(fd, request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request) ||
          epoll_ctl(poller_, EPOLL_CTL_ADD, fd, &event) != 0) {
        return unavailable("cannot open stream {}: {}", stream, std::strerror(errno));
      }
    }
    return {};
  }

 private:
  struct Connection {
    int socket = -1;
    std::string unread;  // part of a line
    bool started = false;
  };

  void read_until(const std::stop_token& stop) {
    epoll_event events[256];
    while (!stop.stop_requested()) {
      const int ready = epoll_wait(poller_, events, std::size(events), 50);
      for (int i = 0; i < ready; ++i) read(*static_cast<Connection*>(events[i].data.ptr));
      // Real clients are on other hosts, where waking them costs the server nothing.
      if (ready < std::ssize(events)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  void read(Connection& connection) {
    char buffer[16 << 10];
    const ssize_t count = recv(connection.socket, buffer, sizeof buffer, 0);
    if (count <= 0) {
      ++ended;
      epoll_ctl(poller_, EPOLL_CTL_DEL, connection.socket, nullptr);
      return;
    }
    std::string_view rest = connection.unread.append(buffer, count);
    for (size_t end; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
      count_line(connection, rest.substr(0, end));
    }
    connection.unread.erase(0, connection.unread.size() - rest.size());
  }

  void count_line(Connection& connection, std::string_view line) {
    const bool refused = line.starts_with("HTTP/") && !line.starts_with("HTTP/1.1 200");
    if (refused || line == "data: [DONE]") ++ended;
    const int64_t count = tokens_in(line);
    if (count == 0) return;
    tokens += count;
    ++messages;
    if (!std::exchange(connection.started, true)) ++started;
  }

  const int poller_ = epoll_create1(EPOLL_CLOEXEC);
  std::vector<Connection> connections_;
  std::jthread reader_;
};

}  // namespace

Result<std::unique_ptr<RelayClients>> open_http_clients(int port, int streams, int max_tokens) {
  auto clients = std::make_unique<HttpClients>(streams);
  LS_TRY(clients->open(port, max_tokens));
  return clients;
}

}  // namespace lockstep
