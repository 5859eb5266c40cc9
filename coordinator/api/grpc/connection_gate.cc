#include "coordinator/api/grpc/connection_gate.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

namespace lockstep {
namespace {

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// 0 for a descriptor that is not an open socket.
ino_t inode_of(int socket) {
  struct stat status{};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

int port_of(int socket) {
  sockaddr_in6 bound{};  // an IPv4 address has its port in the same place
  socklen_t size = sizeof bound;
  getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

}  // namespace

Result<std::unique_ptr<ConnectionGate>> ConnectionGate::bind(const std::string& address, int port) {
  const auto failure = [&](std::string_view why) {
    const std::string host = address.find(':') == std::string::npos ? address : "[" + address + "]";
    return unavailable("cannot listen for gRPC on {}:{}: {}", host, port, why);
  };
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return failure(gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket < 0) return failure(std::generic_category().message(errno));
  auto gate = std::make_unique<ConnectionGate>(socket);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (found->ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(socket, found->ai_addr, found->ai_addrlen) != 0 || listen(socket, SOMAXCONN) != 0) {
    return failure(errno == EADDRINUSE ? "is the port in use?"
                                       : std::generic_category().message(errno));
  }
  gate->port_ = port_of(socket);
  return gate;
}

ConnectionGate::~ConnectionGate() {
  thread_.request_stop();
  shutdown(socket_, SHUT_RDWR);  // ends the wait in accept4()
  if (thread_.joinable()) thread_.join();
  close(socket_);
}

void ConnectionGate::start(int limit, Taker take) {
  thread_ = std::jthread([this, limit, take = std::move(take)](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const int connection = accept4(socket_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (connection < 0) {
        // Descriptors or memory may have run out, and trying again at once would spin.
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } else if (admit(connection, limit)) {
        set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
        take(connection);
      } else {
        close(connection);
      }
    }
  });
}

bool ConnectionGate::admit(int connection, size_t limit) {
  if (given_.size() >= limit) {
    std::erase_if(given_, [](const auto& entry) { return inode_of(entry.first) != entry.second; });
  }
  if (given_.size() >= limit) return false;
  given_[connection] = inode_of(connection);
  return true;
}

}  // namespace lockstep
