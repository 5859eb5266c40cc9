#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/transport.h"

// The test program runs itself again for each rank, since CUDA does not survive a fork. It then
// plays the coordinator over a packet socket on the rank's standard input:
//
//   open                       -> the address of a new mesh, which replaces the old
//   join RANK RANKS, addresses -> ok
//   check NAME                 -> ok
//   exchange | wait            -> begun; then abort -> ok
//
// Any answer may instead be kFailed and a reason.

namespace lockstep {

inline constexpr std::string_view kRankFlag = "--be-a-rank";
inline constexpr std::string_view kFailed = "failed: ";

void send_packet(int socket, std::string_view packet);
// Unset once the other end has closed.
std::optional<std::string> receive_packet(int socket);

// `device` is "cpu", "cuda", or "staged" for a CPU that takes a GPU's way through ucx.
int run_rank(const std::string& device, Transport transport);

}  // namespace lockstep
