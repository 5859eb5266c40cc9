#include "worker/comm/peer/peer_communicator.h"

#include <algorithm>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_status.h"
#include "worker/comm/gpu/gpu_ranks.h"
#include "worker/comm/peer/peer_kernels.h"
#include "worker/comm/peer/ports.h"

namespace lockstep {
namespace {

// What a Wiring points to.
struct PeerMemory {
  std::vector<PortPair> ports;
  Buffer progress;
  Buffer alarm;
};

std::vector<bool> direct_peers(Shard self, const PeerOptions& options) {
  std::vector<bool> direct(self.ranks, !options.bounce_all);
  direct[self.rank] = false;
  for (const Link link : options.bounced) {
    if (link.from == self.rank) direct.at(link.to) = false;
    if (link.to == self.rank) direct.at(link.from) = false;
  }
  return direct;
}

Wiring wire(int rank, std::span<const GpuRank> gpus, const PeerMemory& memory,
            std::chrono::nanoseconds patience) {
  const int ranks = static_cast<int>(gpus.size());
  const int blocks = std::ranges::min(gpus, {}, &GpuRank::multiprocessors).multiprocessors;
  const int routes = 2 * std::max(ranks - 1, 1);
  Wiring wiring{.rank = rank,
                .ranks = ranks,
                .reduce_lanes = std::clamp(blocks, 1, kLanes),
                .transfer_lanes = std::clamp(blocks / routes, 1, kLanes),
                .shares_gpu = shares_gpu(gpus, rank),
                .patience_ns = patience.count(),
                .progress = reinterpret_cast<Progress*>(memory.progress.get()),
                .alarm = new (memory.alarm.get()) Alarm};
  for (int peer = 0; peer < ranks; ++peer) {
    wiring.from[peer] = memory.ports[peer].from.get();
    wiring.to[peer] = memory.ports[peer].to.get();
  }
  return wiring;
}

template <class Transfer>
Strided bytes_in(const Transfer& transfer) {
  return Strided::flat(const_cast<std::byte*>(transfer.data), transfer.bytes);
}

// Kernels are launched even after an abort. Only they know whether a wait gave up, and one that was
// left out would let a later one pass undefined values to a peer as good.
class PeerCommunicator final : public Communicator {
 public:
  PeerCommunicator(const TransportSetup& setup, PeerMemory memory, const Wiring& wiring)
      : mesh_(setup.mesh),
        backend_(setup.backend),
        gpu_(*cuda_queue_of(setup.backend)),
        memory_(std::move(memory)),
        wiring_(wiring) {}

  ~PeerCommunicator() override {
    abort();
    cudaStreamSynchronize(queue().stream);
  }

  Shard shard() const override { return {wiring_.rank, wiring_.ranks}; }

  void all_gather(Tensor x, std::span<const Range> columns) override {
    LS_CHECK(std::ssize(columns) == wiring_.ranks);
    const Strided mine = Strided::of(x.slice_columns(columns[wiring_.rank]));
    for (int peer = 0; peer < wiring_.ranks; ++peer) {
      add({peer, true, mine});
      add({peer, false, Strided::of(x.slice_columns(columns[peer]))});
    }
    flush();
  }

  void all_reduce(Tensor x) override {
    if (launched_) launched_ = checked(enqueue_reduce(queue(), wiring_, x), "to launch a sum");
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    copy_to_self(backend_, wiring_.rank, sends, receives);
    for (const Send& send : sends) add({send.peer, true, bytes_in(send)});
    for (const Receive& receive : receives) add({receive.peer, false, bytes_in(receive)});
    flush();
  }

  void exchange_partial(std::span<const PartialSend> sends,
                        std::span<const Receive> receives) override {
    copy_to_self(backend_, wiring_.rank, whole_sends(sends), receives);
    for (const auto& [room, filled] : sends) add({room.peer, true, bytes_in(room), true, filled});
    for (const Receive& receive : receives) add({receive.peer, false, bytes_in(receive), true});
    flush();
  }

  bool capturable() const override { return true; }

  void abort() override { std::atomic_ref(wiring_.alarm->aborted).store(1); }

  Status health() override {
    LS_TRY(launched_);
    if (const int late = std::atomic_ref(wiring_.alarm->late_rank).load(); late >= 0) {
      return unavailable("rank {} did not answer an exchange within {:g} s",
                         mesh_.replica_rank(late), static_cast<double>(wiring_.patience_ns) / 1e9);
    }
    if (std::atomic_ref(wiring_.alarm->aborted).load()) {
      return unavailable("the exchanges between ranks were aborted");
    }
    return {};
  }

 private:
  const Queue& queue() const {
    cudaSetDevice(gpu_.index);
    return gpu_.queue;
  }

  void add(const PeerMessage& message) {
    LS_CHECK(0 <= message.peer && message.peer < wiring_.ranks);
    if (message.peer != wiring_.rank) messages_.push_back(message);
  }

  void flush() {
    if (launched_) {
      launched_ = checked(enqueue_transfer(queue(), wiring_, messages_), "to launch an exchange");
    }
    messages_.clear();
  }

  const Mesh& mesh_;
  Backend& backend_;
  const OpenQueue& gpu_;
  PeerMemory memory_;
  const Wiring wiring_;
  std::vector<PeerMessage> messages_;
  Status launched_;
};

}  // namespace

Result<std::unique_ptr<Communicator>> open_peer(const TransportSetup& setup,
                                                const PeerOptions& options) {
  const auto [rank, ranks] = setup.mesh.shard();
  if (ranks > kMaxPeerRanks) {
    return invalid("the peer transport joins at most {} ranks, not {}; use --transport nccl",
                   kMaxPeerRanks, ranks);
  }
  LS_ASSIGN(const std::vector<GpuRank> gpus, gather_gpu_ranks(setup.mesh, setup.backend));
  const OpenQueue& gpu = *cuda_queue_of(setup.backend);
  LS_ASSIGN(std::vector<PortPair> ports,
            open_ports(setup.mesh, gpu, direct_peers({rank, ranks}, options)));
  LS_ASSIGN(Buffer progress, setup.backend.allocate(sizeof(Progress)));
  LS_TRY(checked(cudaMemsetAsync(progress.get(), 0, sizeof(Progress), gpu.queue.stream),
                 "to clear the peer transport's counts"));
  // Pinned memory has the same address on the device.
  LS_ASSIGN(Buffer alarm, setup.backend.allocate_host(sizeof(Alarm)));
  PeerMemory memory{std::move(ports), std::move(progress), std::move(alarm)};
  Wiring wiring = wire(rank, gpus, memory, options.patience);
  wiring.shares_gpu |= setup.shares_device;
  return std::make_unique<PeerCommunicator>(setup, std::move(memory), wiring);
}

}  // namespace lockstep
