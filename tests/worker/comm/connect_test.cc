#include <map>

#include "kernels/cpu/cpu_backend.h"
#include "tests/worker/comm/threaded_ranks.h"
#include "worker/comm/connect/choice.h"
#include "worker/comm/connect/link_check.h"

namespace lockstep {
namespace {

using enum Transport;
using testing::HasSubstr;

TEST(ChooseTransport, FollowsDevicesAndHosts) {
  const struct {
    std::vector<RankFacts> ranks;
    const char* outcome;
  } cases[] = {
      {{{kAuto, false, "a"}, {kAuto, false, "b"}}, "chose ucx"},
      {{{kAuto, true, "a"}, {kAuto, true, "a"}}, "chose peer."},
      {{{kAuto, true, "a"}, {kAuto, true, "a"}, {kAuto, true, "b"}}, "chose nccl"},
      {{{kUcx, true, "a"}, {kUcx, true, "b"}}, "chose ucx"},
      {{{kNccl, true, "a"}, {kNccl, true, "a"}}, "chose nccl"},
      {{{kPeerBounce, true, "a"}, {kPeerBounce, true, "a"}}, "chose peer-bounce"},
      {{{kNccl, false, "a"}}, "nccl needs GPUs"},
      {{{kPeer, false, "a"}, {kPeer, false, "a"}}, "peer needs GPUs"},
      {{{kPeer, true, "a"}, {kPeer, true, "b"}}, "rank 0 is on a and rank 1 on b"},
      {{{kPeerBounce, true, "a"}, {kPeerBounce, true, "b"}}, "every rank on one host"},
      {{{kAuto, true, "a"}, {kAuto, false, "a"}}, "cannot mix CPUs and GPUs"},
      {{{kUcx, true, "a"}, {kNccl, true, "a"}}, "rank 1 for nccl"},
  };
  for (const auto& test : cases) {
    const Result<Transport> chosen = choose_transport(test.ranks);
    EXPECT_THAT(chosen ? fmt::format("chose {}.", name_of(*chosen)) : error_of(chosen),
                HasSubstr(test.outcome));
  }
}

TEST(ConnectTransport, GivesEveryRankTheSameAnswer) {
  for (const int count : {1, 2}) {
    ThreadedRanks::connected(count).each([&](int rank, Mesh& mesh) {
      const std::unique_ptr<Backend> backend = open_cpu_backend(1);
      const std::atomic<bool> aborted = false;
      const TransportSetup setup{mesh, *backend, rank * 3'000'000, aborted};
      EXPECT_THAT(error_of(connect_transport(kPeer, setup)), HasSubstr("needs GPUs"));
      const Connection connection = must(connect_transport(kAuto, setup));
      EXPECT_EQ(connection.transport, kUcx);
      EXPECT_EQ(connection.communicator->shard(), (Shard{rank, count}));
    });
  }
}

enum class Flaw {
  kLarge,      // flips one bit of a 16 MiB transfer
  kRepeated,   // delivers only the first transfer of each size
  kLate,       // flips a bit, but only once another link is bounced
  kIncurable,  // flips a bit even when bounced
};
using Flaws = std::map<Link, Flaw>;

// Does only what the link check asks of a communicator.
class Corrupting final : public Communicator {
 public:
  Corrupting(Mesh& mesh, const Flaws& flaws, std::span<const Link> bounced)
      : mesh_(mesh), flaws_(flaws), bounced_(bounced.begin(), bounced.end()) {}

  Shard shard() const override { return mesh_.shard(); }
  void all_gather(Tensor, std::span<const Range>) override { ADD_FAILURE(); }
  void all_reduce(Tensor) override { ADD_FAILURE(); }
  bool capturable() const override { return false; }
  void abort() override {}
  Status health() override { return {}; }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    Receive receive = receives.front();
    const Link link{receive.peer, shard().rank};
    const auto has = [&](Flaw flaw) {
      return flaws_.contains(link) && flaws_.at(link) == flaw &&
             (flaw == Flaw::kIncurable || std::ranges::count(bounced_, link) == 0);
    };
    std::vector<std::byte> lost;
    if (has(Flaw::kRepeated) && std::exchange(last_bytes_, receive.bytes) == receive.bytes) {
      lost.resize(receive.bytes);
      receive.data = lost.data();
    }
    must(mesh_.exchange(sends, {&receive, 1}));
    if ((has(Flaw::kLarge) && receive.bytes == 16 << 20) || has(Flaw::kIncurable) ||
        (has(Flaw::kLate) && !bounced_.empty())) {
      receive.data[receive.bytes - 1] ^= std::byte{0x80};
    }
  }

 private:
  Mesh& mesh_;
  const Flaws& flaws_;
  const std::vector<Link> bounced_;
  int64_t last_bytes_ = 0;
};

TEST(LinkCheck, BouncesBadPeerLinksAndRefusesOthers) {
  const struct {
    Transport transport;
    Flaws flaws;
    std::vector<std::vector<Link>> opened_with;
    const char* outcome;
  } cases[] = {
      {kPeer, {}, {{}}, "succeeded"},
      {kPeer,
       {{{2, 0}, Flaw::kLarge}, {{0, 1}, Flaw::kRepeated}, {{1, 0}, Flaw::kLate}},
       {{}, {{0, 1}, {2, 0}}, {{0, 1}, {1, 0}, {2, 0}}},
       "succeeded"},
      {kPeer, {{{1, 2}, Flaw::kIncurable}}, {{}, {{1, 2}}}, "from rank 1 to rank 2, even through"},
      {kNccl, {{{2, 1}, Flaw::kLarge}}, {{}}, "nccl transport corrupts data from rank 2 to rank 1"},
      {kPeerBounce, {{{0, 2}, Flaw::kIncurable}}, {{}}, "from rank 0 to rank 2"},
  };
  ThreadedRanks::connected(3).each([&](int, Mesh& mesh) {
    const std::unique_ptr<Backend> backend = open_cpu_backend(1);
    const std::atomic<bool> aborted = false;
    for (const auto& test : cases) {
      std::vector<std::vector<Link>> opened_with;
      const auto open = [&](std::span<const Link> bounced) {
        opened_with.emplace_back(bounced.begin(), bounced.end());
        return std::make_unique<Corrupting>(mesh, test.flaws, bounced);
      };
      EXPECT_THAT(error_of(open_checked(test.transport, open, {mesh, *backend, 0, aborted})),
                  HasSubstr(test.outcome));
      EXPECT_EQ(opened_with, test.opened_with);
    }
  });
}

}  // namespace
}  // namespace lockstep
