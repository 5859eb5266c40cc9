#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "worker/comm/gpu/pack.cuh"
#include "worker/comm/peer/lane.cuh"
#include "worker/comm/peer/peer_kernels.h"

namespace lockstep {
namespace {

constexpr int kBatchMessages = 64;

// The messages to one peer, or from one.
struct Route {
  uint8_t peer;
  bool outgoing;
  uint8_t first;
  uint8_t count;
  bool partial;
};

struct Batch {
  Route routes[2 * kMaxPeerRanks];
  const int64_t* filled[kMaxPeerRanks];  // of the partial message to each peer
  Strided messages[kBatchMessages];
};

template <bool kOutgoing>
__device__ void serve(const Wiring& wiring, const Batch& batch, Route route, int lane) {
  __shared__ std::byte* shared_slot;
  const bool holds = threadIdx.x == 0;
  std::conditional_t<kOutgoing, Outlet, Inlet> end(wiring, route.peer, lane, holds);
  for (int index = route.first; index < route.first + route.count; ++index) {
    const Strided rows = batch.messages[index];
    const int64_t piece = piece_bytes(rows.bytes, wiring.transfer_lanes);
    for (int64_t at = lane * piece; at < rows.bytes; at += wiring.transfer_lanes * piece) {
      if constexpr (kOutgoing) {
        if (holds) shared_slot = end.reserve();
      } else {
        if (holds) shared_slot = end.next();
      }
      __syncthreads();
      std::byte* const slot = shared_slot;
      if (!slot) return;
      move_part<kOutgoing>(rows, rows.part(at, piece), slot);
      __syncthreads();
      if constexpr (kOutgoing) {
        if (holds) end.post();
      }
    }
  }
}

// Only the sender knows how much is filled. So every lane that the whole room would take gets a
// first piece, if need be an empty one, whose label says how the rest is cut.
template <bool kOutgoing>
__device__ void serve_partial(const Wiring& wiring, const Batch& batch, Route route, int lane) {
  __shared__ std::byte* shared_slot;
  __shared__ int64_t shared_filled;
  const Strided& room = batch.messages[route.first];
  const int lanes = lanes_taken(room.bytes, wiring.transfer_lanes);
  if (lane >= lanes) return;
  const bool holds = threadIdx.x == 0;
  std::conditional_t<kOutgoing, Outlet, Inlet> end(wiring, route.peer, lane, holds);
  for (int64_t index = lane;; index += lanes) {
    if (holds) {
      if constexpr (kOutgoing) {
        shared_filled = __ldcg(batch.filled[route.peer]);
        shared_slot = end.reserve();
        if (shared_slot) end.label(shared_filled);
      } else {
        shared_slot = end.next();
        if (shared_slot) shared_filled = end.label();
      }
    }
    __syncthreads();
    std::byte* const slot = shared_slot;
    if (!slot) return;
    const int64_t filled = max(int64_t{0}, min(shared_filled, room.bytes));
    const Strided rows{room.data, filled, filled, filled};
    const int64_t piece = piece_bytes(filled, lanes);
    move_part<kOutgoing>(rows, rows.part(index * piece, piece), slot);
    __syncthreads();
    if constexpr (kOutgoing) {
      if (holds) end.post();
    }
    if ((index + lanes) * piece >= filled) return;
  }
}

// A block serves one lane of one route, so no send waits behind a receive or another peer.
__global__ void __launch_bounds__(kPeerThreads, 2)
    transfer(const __grid_constant__ Wiring wiring, const __grid_constant__ Batch batch) {
  begin_exchange(wiring);
  const Route route = batch.routes[blockIdx.x];
  if (route.partial && route.outgoing) {
    serve_partial<true>(wiring, batch, route, blockIdx.y);
  } else if (route.partial) {
    serve_partial<false>(wiring, batch, route, blockIdx.y);
  } else if (route.outgoing) {
    serve<true>(wiring, batch, route, blockIdx.y);
  } else {
    serve<false>(wiring, batch, route, blockIdx.y);
  }
}

// Takes the messages whose place in their route is in `places`. The grid is empty if there are
// none.
dim3 fill_batch(const Wiring& wiring, std::span<const PeerMessage> messages, Range places,
                Batch& batch) {
  dim3 blocks(0, 0);
  uint8_t used = 0;
  for (const bool outgoing : {true, false}) {
    for (uint8_t peer = 0; peer < wiring.ranks; ++peer) {
      Route route{peer, outgoing, used, 0, false};
      int place = -1;
      for (const PeerMessage& message : messages) {
        const int64_t bytes = message.rows.bytes;
        if (message.peer != peer || message.outgoing != outgoing || bytes == 0) continue;
        if (++place < places.begin || place >= places.end) continue;
        batch.messages[used++] = message.rows;
        ++route.count;
        route.partial = message.partial;
        LS_CHECK(!route.partial || place == 0);
        if (outgoing) batch.filled[peer] = message.filled;
        blocks.y = std::max<int>(blocks.y, lanes_taken(bytes, wiring.transfer_lanes));
      }
      if (route.count > 0) batch.routes[blocks.x++] = route;
    }
  }
  return blocks;
}

}  // namespace

cudaError_t enqueue_transfer(const Queue& queue, const Wiring& wiring,
                             std::span<const PeerMessage> messages) {
  if (messages.empty()) return cudaSuccess;
  // Every route advances equally in each launch, so a send and its receive fall in the same one.
  const int per_route = kBatchMessages / (2 * (wiring.ranks - 1));
  for (int first = 0;; first += per_route) {
    Batch batch{};
    const dim3 blocks = fill_batch(wiring, messages, {first, first + per_route}, batch);
    if (blocks.x == 0) return cudaSuccess;
    const cudaError_t error = launch(queue, transfer, {blocks, kPeerThreads}, wiring, batch);
    if (error != cudaSuccess) return error;
  }
}

}  // namespace lockstep
