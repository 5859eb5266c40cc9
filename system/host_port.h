#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep {

struct HostPort {
  std::string host;  // a name or an address, without brackets
  int port = 0;

  // "HOST:PORT", with an IPv6 address in brackets.
  std::string text() const;
  bool operator==(const HostPort&) const = default;
};

// Reads what text() writes. The port must be one that can be connected to.
Result<HostPort> parse_host_port(std::string_view text);

// Every numeric address of the host, with the same port. It blocks while a name is looked up.
Result<std::vector<HostPort>> resolve(const HostPort& name);

// True for "localhost" and for loopback addresses. No name is looked up.
bool is_loopback(const std::string& host);

// The name of this machine.
std::string host_name();

}  // namespace lockstep
