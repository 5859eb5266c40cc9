#include "worker/engine/link_meter.h"

#include <algorithm>

namespace lockstep {
namespace {

class MeteredLink final : public Communicator {
 public:
  MeteredLink(Communicator& link, Transport transport, bool synchronous, LinkUse& use)
      : link_(link),
        shard_(link.shard()),
        sends_room_(transport == Transport::kNccl),
        synchronous_(synchronous),
        use_(use) {}

  Shard shard() const override { return shard_; }

  void all_gather(Tensor x, std::span<const Range> columns) override {
    use_.bytes += x.rows * bytes_of(x.dtype, columns[shard_.rank].size()) * peers();
    run([&] { link_.all_gather(x, columns); });
  }

  // As a reduce-scatter and an all-gather, which is the least that any method sends.
  void all_reduce(Tensor x) override {
    use_.bytes += 2 * (x.rows * bytes_of(x.dtype, x.columns)) * peers() / shard_.ranks;
    run([&] { link_.all_reduce(x); });
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    for (const Send& send : sends) {
      if (send.peer != shard_.rank) use_.bytes += send.bytes;
    }
    run([&] { link_.exchange(sends, receives); });
  }

  void exchange_partial(std::span<const PartialSend> sends,
                        std::span<const Receive> receives) override {
    for (const auto& [room, filled] : sends) {
      if (room.peer == shard_.rank) continue;
      if (synchronous_) {
        use_.bytes += std::clamp<int64_t>(*filled, 0, room.bytes);
      } else {
        (sends_room_ ? use_.bytes : use_.unsized_bytes) += room.bytes;
      }
    }
    run([&] { link_.exchange_partial(sends, receives); });
  }

  bool capturable() const override { return link_.capturable(); }
  void abort() override { link_.abort(); }
  Status health() override { return link_.health(); }

 private:
  int peers() const { return shard_.ranks - 1; }

  void run(const auto& exchange) {
    ++use_.exchanges;
    if (!synchronous_) return exchange();
    const auto began = std::chrono::steady_clock::now();
    exchange();
    use_.time += std::chrono::steady_clock::now() - began;
  }

  Communicator& link_;
  const Shard shard_;
  const bool sends_room_;  // of a partial send, all of it
  const bool synchronous_;
  LinkUse& use_;
};

}  // namespace

// The replica's link comes first, so a group that is the whole replica gets its transport.
LinkMeter::LinkMeter(Communicators links, bool synchronous)
    : synchronous_(synchronous),
      metered_{meter(links.replica, links.transport), meter(links.attention, links.inner_transport),
               meter(links.expert_sharers, links.inner_transport), links.transport,
               links.inner_transport} {}

Communicator& LinkMeter::meter(Communicator& link, Transport transport) {
  if (link.shard().ranks == 1) return link;
  std::unique_ptr<Communicator>& known = meters_[&link];
  if (!known) {
    LinkUse& use = uses_[static_cast<int>(transport)];
    known = std::make_unique<MeteredLink>(link, transport, synchronous_, use);
  }
  return *known;
}

void LinkMeter::repeat(const LinkUses& uses) {
  for (int i = 0; i < kTransportKinds; ++i) {
    uses_[i].exchanges += uses[i].exchanges;
    uses_[i].bytes += uses[i].bytes;
    uses_[i].unsized_bytes += uses[i].unsized_bytes;
  }
}

}  // namespace lockstep
