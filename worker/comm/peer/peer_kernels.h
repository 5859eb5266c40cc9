#pragma once

#include <span>

#include "kernels/cuda/kernels.h"
#include "worker/comm/gpu/strided.h"
#include "worker/comm/peer/protocol.h"

namespace lockstep {

struct PeerMessage {
  int peer = 0;  // never this rank
  bool outgoing = false;
  Strided rows;
  // As in Communicator::exchange_partial(): `rows` is flat, and the only message of its route.
  bool partial = false;
  const int64_t* filled = nullptr;  // if it is also outgoing
};

// Moves all the messages at once; those to one peer, or from one, go in order. It is one kernel for
// up to 32 / (ranks - 1) messages each way with each peer.
cudaError_t enqueue_transfer(const Queue& queue, const Wiring& wiring,
                             std::span<const PeerMessage> messages);

// One kernel. Sums in float32 in rank order, and rounds once.
cudaError_t enqueue_reduce(const Queue& queue, const Wiring& wiring, Tensor x);

}  // namespace lockstep
