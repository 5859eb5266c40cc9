#include "worker/comm/ucx/staged_communicator.h"

#include <deque>

#include "worker/comm/ucx/host_communicator.h"
#include "worker/comm/ucx/tiles.h"

namespace lockstep::ucx {
namespace {

// What is still to be sent to one peer, or received from it.
template <class Transfer>
class Backlog {
 public:
  void add(const Transfer& transfer) {
    if (transfer.bytes > 0) waiting_.push_back(transfer);
  }

  // Calls take(piece, its offset) for the next pieces that fit in `room` together. Where a buffer
  // is cut depends on that buffer alone, so both ends cut it alike.
  template <class Take>
  void take_round(int64_t room, const Take& take) {
    for (int64_t used = 0; !waiting_.empty();) {
      Transfer& next = waiting_.front();
      const int64_t bytes = std::min(next.bytes, room);
      if (used + bytes > room) return;
      take(Transfer{next.peer, next.data, bytes}, used);
      used += bytes;
      next.data += bytes;
      next.bytes -= bytes;
      if (next.bytes == 0) waiting_.pop_front();
    }
  }

 private:
  std::deque<Transfer> waiting_;
};

// Uploads are left in the queue. The host writes to a buffer only after a later drain().
class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Mesh& mesh, Backend& backend, int64_t piece_bytes, Buffer pinned)
      : host_(mesh, piece_bytes),
        backend_(backend),
        fence_(backend.fence()),
        piece_bytes_(piece_bytes),
        pinned_(std::move(pinned)) {}

  ~StagedCommunicator() override { drain(); }

  Shard shard() const override { return host_.shard(); }
  bool capturable() const override { return false; }
  void abort() override { host_.abort(); }
  Status health() override { return host_.health(); }

  void all_gather(Tensor x, std::span<const Range> columns) override {
    on_host(x, [&](Tensor tile, Range at) { host_.all_gather(tile, clipped(columns, at)); });
  }

  void all_reduce(Tensor x) override {
    on_host(x, [&](Tensor tile, Range) { host_.all_reduce(tile); });
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    std::vector<Backlog<Send>> outgoing(shard().ranks);
    std::vector<Backlog<Receive>> incoming(shard().ranks);
    for (const Send& send : sends) outgoing.at(send.peer).add(send);
    for (const Receive& receive : receives) incoming.at(receive.peer).add(receive);
    while (health() && exchange_round(outgoing, incoming)) {
    }
  }

  void exchange_partial(std::span<const PartialSend> sends,
                        std::span<const Receive> receives) override {
    auto* counts = reinterpret_cast<int64_t*>(first_half());
    std::vector<PartialSend> counted;
    for (const PartialSend& send : sends) {
      backend_.copy(counts, send.filled, sizeof(int64_t));
      counted.push_back({send.room, counts++});
    }
    drain();
    const HostCommunicator::Transfers filled = host_.trim(counted, receives);
    exchange(filled.sends, filled.receives);
  }

 private:
  std::byte* first_half() const { return pinned_.get(); }
  std::byte* second_half() const { return pinned_.get() + piece_bytes_; }

  void drain() {
    fence_->place();
    host_.note(fence_->wait());
  }

  // Each peer has its own room in each half. False if nothing was left.
  bool exchange_round(std::span<Backlog<Send>> outgoing, std::span<Backlog<Receive>> incoming) {
    const int64_t room = piece_bytes_ / shard().ranks;
    std::vector<Send> sends;
    std::vector<Receive> receives;
    std::vector<std::byte*> targets;
    for (int peer = 0; peer < shard().ranks; ++peer) {
      outgoing[peer].take_round(room, [&](const Send& piece, int64_t offset) {
        std::byte* const staged = first_half() + peer * room + offset;
        backend_.copy(staged, piece.data, piece.bytes);
        sends.push_back({peer, staged, piece.bytes});
      });
      incoming[peer].take_round(room, [&](const Receive& piece, int64_t offset) {
        receives.push_back({peer, second_half() + peer * room + offset, piece.bytes});
        targets.push_back(piece.data);
      });
    }
    if (sends.empty() && receives.empty()) return false;
    drain();
    host_.exchange(sends, receives);
    for (size_t i = 0; i < receives.size(); ++i) {
      backend_.copy(targets[i], receives[i].data, receives[i].bytes);
    }
    return true;
  }

  // Calls change(tile, its columns in x) on a host copy of each tile, and writes the result back.
  template <class Change>
  void on_host(Tensor x, const Change& change) {
    each_tile(x, piece_bytes_, [&](Tensor tile, Range columns) {
      if (!health()) return;
      const int64_t bytes = spanned_bytes(tile);
      if (bytes > piece_bytes_) return on_host_in_bands(tile, columns, change);
      // The gaps between rows come along, and go back as they were.
      Tensor mirror = tile;
      mirror.data = first_half();
      backend_.copy(mirror.data, tile.data, bytes);
      drain();
      change(mirror, columns);
      backend_.copy(tile.data, mirror.data, bytes);
    });
  }

  // For a tile that fits only without its gaps.
  template <class Change>
  void on_host_in_bands(Tensor tile, Range columns, const Change& change) {
    const Tensor packed = packed_like(tile, first_half());
    const int64_t height = std::max<int64_t>(piece_bytes_ / (tile.stride * size_of(tile.dtype)), 1);
    const auto each_band = [&](bool write) {
      for (int64_t row = 0; row < tile.rows; row += height) {
        const Range rows{row, std::min<int64_t>(row + height, tile.rows)};
        const Tensor band = tile.slice_rows(rows);
        Tensor mirror = band;
        mirror.data = second_half();
        backend_.copy(mirror.data, band.data, spanned_bytes(band));
        drain();
        if (write) {
          copy_rows(mirror, packed.slice_rows(rows));
          backend_.copy(band.data, mirror.data, spanned_bytes(band));
        } else {
          copy_rows(packed.slice_rows(rows), mirror);
        }
      }
    };
    each_band(/*write=*/false);
    change(packed, columns);
    each_band(/*write=*/true);
  }

  HostCommunicator host_;
  Backend& backend_;
  const std::unique_ptr<Fence> fence_;
  const int64_t piece_bytes_;
  const Buffer pinned_;  // two halves of piece_bytes_
};

}  // namespace

Result<std::unique_ptr<Communicator>> open_staged(Mesh& mesh, Backend& backend,
                                                  int64_t piece_bytes) {
  LS_ASSIGN(Buffer pinned, backend.allocate_host(2 * piece_bytes));
  return std::make_unique<StagedCommunicator>(mesh, backend, piece_bytes, std::move(pinned));
}

}  // namespace lockstep::ucx
