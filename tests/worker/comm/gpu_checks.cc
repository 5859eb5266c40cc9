#include "tests/worker/comm/gpu_checks.h"

#include <thread>

#include "tests/support/results.h"
#include "tests/worker/comm/play.h"
#ifdef LOCKSTEP_CUDA
#include "worker/comm/nccl/nccl_communicator.h"
#include "worker/comm/peer/peer_communicator.h"
#endif

namespace lockstep {

#ifdef LOCKSTEP_CUDA
namespace {

using namespace std::chrono_literals;

const std::atomic<bool> kNeverAborted = false;

TransportSetup setup_of(const Rank& rank) {
  return {rank.mesh, rank.backend, kLargestBytes, kNeverAborted};
}

void require_failure(const Status& status, const std::string& words) {
  require(error_of(status).find(words) != std::string::npos,
          fmt::format("expected '{}', and got '{}'", words, error_of(status)));
}

// Each of these goes round a peer link's slots more than once.
void beyond_the_inboxes(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  const bool whole_numbers = rank.transport == Transport::kNccl;
  play(rank, {gather_scene(self, 1, {DType::kBF16, 1100, 0, 8}, {4096, 1000, 8, 0}),
              reduce_scene(self, 2, {DType::kF32, 1100, 4096, 4}, whole_numbers),
              reduce_scene(self, 3, {DType::kBF16, 300, 1001, 3, 1}, whole_numbers),
              reduce_scene(self, 4, {DType::kF16, 8, 512})});
}

// A kernel may start before the exchange ahead of it has ended, and the other way round. Here each
// column passes from rank to rank, and each adds its number to it.
void between_kernels(const Rank& rank) {
  constexpr int kRows = 8;
  constexpr int kWidth = 1024;
  constexpr int kLaps = 3;
  const auto [self, ranks] = rank.mesh.shard();
  const auto filled = [](DType type, int count, float value) {
    Bytes bytes(count * size_of(type));
    convert(DType::kF32, std::vector(count, value).data(), type, bytes.data(), count);
    return bytes;
  };
  const int columns = kWidth * ranks;
  const Buffer bias = upload(rank.backend, filled(DType::kF32, columns, self + 1));
  const Buffer block = upload(rank.backend, filled(DType::kBF16, kRows * columns, 0));
  const Tensor x{block.get(), DType::kBF16, kRows, columns, columns};
  const auto laps = [&, ranks = ranks] {
    for (int turn = 0; turn < kLaps * ranks; ++turn) {
      std::vector<Range> owned;
      for (int owner = turn; owner < turn + ranks; ++owner) {
        owned.push_back(Range{owner % ranks, owner % ranks + 1}.scaled(kWidth));
      }
      rank.backend.run(AddBias{x, reinterpret_cast<const float*>(bias.get())});
      rank.communicator.all_gather(x, owned);
    }
  };
  const std::function<void()> replay = must(rank.backend.record(laps));
  replay();
  laps();
  replay();
  const int lap_sum = ranks * (ranks + 1) / 2;
  const Bytes wanted = filled(DType::kBF16, kRows * columns, 3 * kLaps * lap_sum);
  require_same(download(rank.backend, block, wanted.size()), wanted, "the sums");
  must(rank.communicator.health());
}

// As an engine meets it: two steps are in flight, and the leader never comes.
void abort_with_live_graphs(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  const Scene scene = gather_scene(self, 1, {DType::kBF16, 4}, {96, 32, 64, 8});
  const Buffer block = upload(rank.backend, scene.before);
  {
    const Connection doomed = must(connect_transport(rank.transport, setup_of(rank)));
    const std::function<void()> step = must(rank.backend.record([&] {
      for (int i = 0; i < 8; ++i) scene.run(*doomed.communicator, block.get());
    }));
    must(rank.mesh.gather_all(""));
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(200ms);
      doomed.communicator->abort();
    });
    for (int i = 0; i < 2 && self.rank > 0; ++i) step();
    must(rank.backend.finish());
    if (self.rank > 0) {
      require_failure(doomed.communicator->health(), "aborted");
      step();
      must(rank.backend.finish());
    }
    must(rank.mesh.gather_all(""));
  }
  play(rank, {scene});
}

// A rank that misses its input must not hand what it then holds to another as good.
void missed_deadline(const Rank& rank) {
  const int self = rank.mesh.shard().rank;
  const auto impatient = must(open_peer(setup_of(rank), {.patience = 300ms}));
  const Buffer block = must(rank.backend.allocate(64));
  for (const Link link : {Link{2, 0}, Link{0, 1}}) {
    const Send send{link.to, block.get(), 64};
    const Receive receive{link.from, block.get(), 64};
    if (self == link.from && self != 2) impatient->exchange({&send, 1}, {});
    if (self == link.to) impatient->exchange({}, {&receive, 1});
    must(rank.backend.finish());
    if (self == link.to) {
      require_failure(impatient->health(), fmt::format("rank {} did not answer", link.from));
    }
    must(rank.mesh.gather_all(""));
  }
}

void one_link_bounced(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  const auto mixed = must(open_peer(setup_of(rank), {.bounced = {{2, 0}}}));
  play({rank.mesh, rank.backend, *mixed, rank.transport},
       {gather_scene(self, 1, {DType::kBF16, 64}, {512, 256, 1024, 8}),
        reduce_scene(self, 2, {DType::kBF16, 100, 4096}, false)});
}

// For the survivor of rank 0. What it sends fits the dead rank's inbox, so no wait gives up.
void send_to_the_dead(const Rank& rank) {
  const Buffer block = upload(rank.backend, noise(1, 1 << 20));
  const Send send{0, block.get(), 1 << 20};
  rank.communicator.exchange({&send, 1}, {});
  must(rank.backend.finish());
  must(rank.communicator.health());
}

// Stands for a rank that dies just as NCCL's id reaches it.
class MeshThatLosesTheId final : public Mesh {
 public:
  explicit MeshThatLosesTheId(Mesh& mesh) : mesh_(mesh) {}

  std::string address() const override { return mesh_.address(); }
  Status connect(int, std::span<const std::string>) override { return {}; }
  Shard shard() const override { return mesh_.shard(); }
  Status exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    return mesh_.exchange(sends, receives);
  }
  Status send(int peer, std::string_view message) override { return mesh_.send(peer, message); }
  Result<std::string> receive(int peer) override {
    constexpr size_t kIdBytes = 128;
    LS_ASSIGN(std::string message, mesh_.receive(peer));
    if (message.size() == kIdBytes) return unavailable("the id was lost");
    return message;
  }
  void abort() override {}

 private:
  Mesh& mesh_;
};

void abort_during_set_up(const Rank& rank) {
  const bool leads = rank.mesh.shard().rank == 0;
  MeshThatLosesTheId lossy(rank.mesh);
  std::atomic<bool> aborted = false;
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(500ms);
    aborted = true;
  });
  const auto opened = open_nccl({leads ? rank.mesh : lossy, rank.backend, kLargestBytes, aborted});
  require_failure(opened ? Status() : Failure(opened.error()), leads ? "aborted" : "was lost");
}

}  // namespace

std::span<const GpuCheck> gpu_checks() {
  using enum Transport;
  static const GpuCheck kChecks[] = {
      {{"beyond_the_inboxes", beyond_the_inboxes}, 3, {kNccl, kPeer, kPeerBounce}},
      {{"beyond_the_inboxes", beyond_the_inboxes}, 2, {kPeer}},
      {{"between_kernels", between_kernels}, 4, {kNccl, kPeer, kPeerBounce}},
      {{"abort_with_live_graphs", abort_with_live_graphs}, 3, {kNccl, kPeer}},
      {{"missed_deadline", missed_deadline}, 3, {kPeer}},
      {{"one_link_bounced", one_link_bounced}, 3, {kPeer}},
      {{"abort_during_set_up", abort_during_set_up}, 2, {kNccl}},
      {{"send_to_the_dead", send_to_the_dead}, 2, {}},
  };
  return kChecks;
}
#else
std::span<const GpuCheck> gpu_checks() { return {}; }
#endif

}  // namespace lockstep
