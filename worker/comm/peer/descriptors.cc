#include "worker/comm/peer/descriptors.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <random>
#include <system_error>

#include "base/check.h"
#include "system/log.h"

namespace lockstep {
namespace {

// Any process on the host can see a socket's name and write to it. Only ranks know its key.
struct Address {
  uint64_t name = 0;
  uint64_t key = 0;
};

uint64_t random_word() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

// In the abstract namespace, where a name ends with its socket.
sockaddr_un locate(const Address& address) {
  sockaddr_un location{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(location.sun_path + 1, "lockstep-peer-{:016x}", address.name);
  return location;
}

// A datagram with room for one descriptor. It points into itself.
struct Parcel {
  Parcel() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  Parcel(const Parcel&) = delete;

  struct {
    uint64_t key = 0;
    uint64_t sender = 0;
  } label;
  iovec body{&label, sizeof label};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{};
};

bool give(const Descriptor& socket, int sender, const Address& to, const Descriptor& given) {
  sockaddr_un location = locate(to);
  Parcel parcel;
  parcel.label = {to.key, static_cast<uint64_t>(sender)};
  parcel.header.msg_name = &location;
  parcel.header.msg_namelen = sizeof location;
  auto* const rights = reinterpret_cast<cmsghdr*>(parcel.control);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = given.number();
  std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  return sendmsg(socket.number(), &parcel.header, MSG_NOSIGNAL) >= 0;
}

void take_waiting(const Descriptor& socket, uint64_t key, std::vector<Descriptor>& by_sender) {
  while (true) {
    Parcel parcel;
    if (recvmsg(socket.number(), &parcel.header, MSG_CMSG_CLOEXEC) < 0) return;
    const cmsghdr* const rights = CMSG_FIRSTHDR(&parcel.header);
    if (!rights || rights->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      Descriptor taken(number);
      if (parcel.label.key == key && parcel.label.sender < by_sender.size()) {
        by_sender[parcel.label.sender] = std::move(taken);
      }
    }
  }
}

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

Result<std::vector<Descriptor>> swap_descriptors(Mesh& mesh, std::span<const Descriptor> given) {
  const auto [rank, ranks] = mesh.shard();
  const Address mine{random_word(), random_word()};
  const sockaddr_un location = locate(mine);
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket ||
      bind(socket.number(), reinterpret_cast<const sockaddr*>(&location), sizeof location) != 0) {
    return internal_error("cannot open a Unix socket to share memory over: {}", last_error());
  }
  LS_ASSIGN(const auto addresses,
            mesh.gather_all({reinterpret_cast<const char*>(&mine), sizeof mine}));

  // One peer a round, as a socket may hold as few as ten datagrams.
  std::vector<Descriptor> taken(ranks);
  for (int step = 1; step < ranks; ++step) {
    const int peer = (rank + step) % ranks;
    Address theirs;
    LS_CHECK(addresses[peer].size() == sizeof theirs);
    std::memcpy(&theirs, addresses[peer].data(), sizeof theirs);
    if (given[peer] && !give(socket, rank, theirs, given[peer])) {
      log_warning("cannot share memory with rank {}: {}", mesh.replica_rank(peer), last_error());
    }
    LS_TRY(mesh.gather_all(""));
    take_waiting(socket, mine.key, taken);
  }
  return taken;
}

}  // namespace lockstep
