#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <unordered_map>

#include "base/error.h"

namespace lockstep {

// Accepts connections for gRPC, whose own listener would take any number of them.
class ConnectionGate {
 public:
  // Takes over a connected socket, which does not block.
  using Taker = std::function<void(int socket)>;

  // `address` is numeric. Port 0 takes a free one.
  static Result<std::unique_ptr<ConnectionGate>> bind(const std::string& address, int port);

  explicit ConnectionGate(int socket) : socket_(socket) {}
  ~ConnectionGate();

  int port() const { return port_; }

  // While `limit` of the sockets that `take` was given are open, it closes new ones at once.
  void start(int limit, Taker take);

 private:
  bool admit(int connection, size_t limit);

  const int socket_;
  int port_ = 0;
  // The inode of each socket given away. Its number no longer leads there once it was closed.
  std::unordered_map<int, ino_t> given_;
  std::jthread thread_;
};

}  // namespace lockstep
