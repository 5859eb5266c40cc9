#pragma once

namespace lockstep {

// What carries activations between the ranks of a replica.
enum class Transport {
  kAuto,  // ucx on CPUs; on GPUs, peer within a host and nccl across hosts
  kNccl,
  kUcx,
  kPeer,        // a link that fails its check bounces through pinned host memory
  kPeerBounce,  // every link does
};

constexpr const char* name_of(Transport transport) {
  constexpr const char* kNames[] = {"auto", "nccl", "ucx", "peer", "peer-bounce"};
  return kNames[static_cast<int>(transport)];
}

}  // namespace lockstep
