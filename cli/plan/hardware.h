#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/core/placement.h"
#include "kernels/plan/gpu_facts.h"

namespace lockstep {

// The way between two ranks.
struct Interconnect {
  double bytes_per_second = 0;  // into one rank
  double latency = 0;           // of one exchange, in seconds
};

// A kind of device. A CPU has only a name and a family.
struct Card {
  std::string_view name;
  std::string_view family;
  double gibibytes = 0;
  GpuFacts facts;
  double read_bytes_per_second = 0;
  double flops = 0;  // of bf16 matmul
  Interconnect within_host;
};

// Assumed between hosts: one 400 Gbit/s adapter for each GPU.
inline constexpr Interconnect kNetwork{40e9, 20e-6};

struct Hardware {
  std::vector<CandidateWorker> workers;
  std::vector<const Card*> cards;  // of each worker
};

// Groups of like hosts, separated by commas. A group is [HOSTSx][COUNTx]CARD[:MEMORY], and
// +[COUNTx]CARD[:MEMORY] adds further cards to each of its hosts: "2x8xH100,H200+2xL40S:40G".
Result<Hardware> parse_hardware(std::string_view text);

}  // namespace lockstep
