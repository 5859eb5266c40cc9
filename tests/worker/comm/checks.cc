#include "tests/worker/comm/checks.h"

#include <algorithm>

#include "tests/support/results.h"
#include "tests/worker/comm/play.h"

namespace lockstep {
namespace {

constexpr DType kTypes[] = {DType::kF32, DType::kBF16};

std::vector<Parcel> ring(Shard self, int64_t bytes) {
  std::vector<Parcel> parcels;
  for (int from = 0; from < self.ranks; ++from) {
    parcels.push_back({from, (from + 1) % self.ranks, bytes});
  }
  return parcels;
}

void all_gather(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  for (const DType type : kTypes) {
    play(rank, {gather_scene(self, 1, {type, 1}, {64, 64, 64, 64}),
                gather_scene(self, 2, {type, 16}, {256, 128, 384, 64}),
                gather_scene(self, 3, {type, 7, 0, 5, 3}, {33, 1, 18, 7}),
                gather_scene(self, 4, {type, 9, 0, 64}, {0, 40, 0, 8}),
                gather_scene(self, 5, {type, 3, 0, self.rank}, {5, 0, 2, 9}),
                gather_scene(self, 6, {type, 0}, {8, 8, 8, 8}),
                gather_scene(self, 7, {type, 4, 0, 2}, {0, 0, 0, 0}),
                gather_scene(self, 8, {type, 300, 0, 2000}, {3, 2, 1, 2})});
  }
}

void all_reduce(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  for (const DType type : kTypes) {
    play(rank, {reduce_scene(self, 1, {type, 1, 1}), reduce_scene(self, 2, {type, 8, 512}),
                reduce_scene(self, 3, {type, 5, 37, 6, 1}), reduce_scene(self, 4, {type, 0, 64}),
                reduce_scene(self, 5, {type, 31, 1001, 7})});
  }
}

void all_reduce_gives_every_rank_the_same_bits(const Rank& rank) {
  for (const DType type : kTypes) {
    for (const int rows : {1, 40}) {
      const Scene scene = reduce_scene(rank.mesh.shard(), rows, {type, rows, 999}, false);
      const Bytes bytes = outcome(rank, scene);
      const std::string sum(reinterpret_cast<const char*>(bytes.data()),
                            rows * 999 * size_of(type));
      for (const std::string& other : must(rank.mesh.gather_all(sum))) {
        require(other == sum, "the ranks' sums differ");
      }
      if (rank.transport != Transport::kNccl) require_same(bytes, scene.after, "the ordered sum");
    }
  }
}

void odd_sizes_and_alignments(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  for (const int bytes : {0, 1, 3, 15, 16, 17, 255, 4097, 8193, 65537}) {
    play(rank, {parcel_scene(self, bytes, ring(self, bytes), 1),
                parcel_scene(self, bytes + 1, ring(self, bytes), 16)});
  }
}

void all_to_all(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  play(rank,
       {all_to_all_scene(self, 1, [](int, int) { return 4096; }),
        all_to_all_scene(self, 2, [](int from, int to) { return (from + 2 * to) % 3 * 5003; }),
        all_to_all_scene(self, 3, [](int, int to) { return to == 1 ? 30001 : 0; }),
        all_to_all_scene(self, 4, [](int, int) { return 0; })});
}

// The ranks that are left out make no call, and then all must still be in step.
void subset(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  const int last = self.ranks - 1;
  play(rank, {parcel_scene(self, 1, {{last, 0, 10001}}, 1),
              parcel_scene(self, 2, {{0, 1, 64}, {1, 0, 70000}}, 16),
              parcel_scene(self, 3, {{last, last, 999}}, 1),
              gather_scene(self, 4, {DType::kBF16, 2}, {8, 16, 8, 24}),
              parcel_scene(self, 5, {{1, 0, 5}}, 1), reduce_scene(self, 6, {DType::kF32, 2, 64})});
}

void several_buffers(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  std::vector<Parcel> parcels;
  for (int i = 0; i < 40; ++i) {
    parcels.push_back({i % self.ranks, i / 3 % self.ranks, i % 5 * 3001});
  }
  play(rank, {parcel_scene(self, 1, parcels, 1),
              parcel_scene(self, 2, std::vector<Parcel>(70, {0, 1, 16384}), 256)});
}

void beyond_largest_bytes(const Rank& rank) {
  const Shard self = rank.mesh.shard();
  constexpr int kBytes = 9 * kLargestBytes + 5;
  play(rank, {gather_scene(self, 1, {DType::kBF16, 301, 0, 8}, {1500, 1111, 0, 700}),
              gather_scene(self, 2, {DType::kF32, 2, 0, 3}, {200001, 90000, 7, 30000}),
              reduce_scene(self, 3, {DType::kBF16, 500, 1203, 5}),
              reduce_scene(self, 4, {DType::kF32, 1, 300007}),
              parcel_scene(self, 5, ring(self, kBytes), 1),
              parcel_scene(self, 6, {{0, 1, 9}, {0, 1, kBytes}, {1, 0, 400000}, {0, 1, 77}}, 16)});
}

// Each rank has a room for every rank, and then one from every rank. What is filled changes from
// turn to turn, while the call, which is replayed if it can be, stays the same.
void partial(const Rank& rank) {
  constexpr int64_t kRooms[] = {100, 40000, 0, 9 * kLargestBytes + 16};
  const auto [self, ranks] = rank.mesh.shard();
  const auto room = [&](int from, int to) { return kRooms[(3 * from + 2 * to + from * to) % 4]; };
  std::vector<int64_t> starts{0};
  for (int peer = 0; peer < ranks; ++peer) starts.push_back(starts.back() + room(self, peer));
  for (int peer = 0; peer < ranks; ++peer) starts.push_back(starts.back() + room(peer, self));

  const Buffer block = must(rank.backend.allocate(starts.back()));
  const Buffer counts = must(rank.backend.allocate(ranks * int64_t{sizeof(int64_t)}));
  std::vector<PartialSend> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < ranks; ++peer) {
    sends.push_back({{peer, block.get() + starts[peer], room(self, peer)},
                     reinterpret_cast<const int64_t*>(counts.get()) + peer});
    receives.push_back({peer, block.get() + starts[ranks + peer], room(peer, self)});
  }
  std::function<void()> call = [&] { rank.communicator.exchange_partial(sends, receives); };
  if (rank.communicator.capturable()) call = must(rank.backend.record(call));

  for (const int64_t count : std::initializer_list<int64_t>{33, 1LL << 40, -9, 20001, 2200000}) {
    const auto filled = [&](int from, int to) {
      return noise(count + int64_t{16} * from + to,
                   std::clamp<int64_t>(count + to, 0, room(from, to)));
    };
    Bytes before = noise(self, starts.back());
    std::vector<int64_t> told;
    for (int peer = 0; peer < ranks; ++peer) {
      std::ranges::copy(filled(self, peer), before.begin() + starts[peer]);
      told.push_back(count + peer);
    }
    rank.backend.copy(block.get(), before.data(), starts.back());
    rank.backend.copy(counts.get(), told.data(), ranks * int64_t{sizeof(int64_t)});
    call();
    const Bytes got = download(rank.backend, block, before.size());
    must(rank.communicator.health());
    Bytes after = before;
    for (int peer = 0; peer < ranks; ++peer) {
      const int64_t start = starts[ranks + peer];
      // Elsewhere, the rest of the room must not have crossed the link.
      if (peer == self || rank.transport == Transport::kNccl) {
        std::copy_n(got.begin() + start, room(peer, self), after.begin() + start);
      }
      std::ranges::copy(filled(peer, self), after.begin() + start);
    }
    require_same(got, after, fmt::format("{} bytes filled", count));
  }
}

// Round r is of kind r % kKinds. Rounds of a kind differ only in their data.
constexpr int kKinds = 3;
constexpr int64_t kRoundBytes = 8192;

Scene round_scene(Shard self, int round) {
  Scene scene = round % kKinds == 0 ? gather_scene(self, round, {DType::kBF16, 4}, {96, 32, 64, 8})
                : round % kKinds == 1 ? reduce_scene(self, round, {DType::kBF16, 4, 256})
                                      : parcel_scene(self, round, ring(self, 2048), 16);
  scene.before.resize(kRoundBytes);
  scene.after.resize(kRoundBytes);
  return scene;
}

// Queues every round in one place in memory, and waits only at the end.
void play_rounds(const Rank& rank, int rounds, bool recorded) {
  Bytes before;
  Bytes after;
  for (int round = 0; round < rounds; ++round) {
    const Scene scene = round_scene(rank.mesh.shard(), round);
    before.insert(before.end(), scene.before.begin(), scene.before.end());
    after.insert(after.end(), scene.after.begin(), scene.after.end());
  }
  const Buffer all = upload(rank.backend, before);
  const Buffer work = must(rank.backend.allocate(kRoundBytes));
  std::vector<std::function<void()>> direct;
  std::vector<std::function<void()>> replays;
  for (int kind = 0; kind < kKinds; ++kind) {
    direct.emplace_back([&, run = round_scene(rank.mesh.shard(), kind).run] {
      run(rank.communicator, work.get());
    });
    if (recorded) replays.push_back(must(rank.backend.record(direct.back())));
  }
  for (int round = 0; round < rounds; ++round) {
    std::byte* const slot = all.get() + round * kRoundBytes;
    rank.backend.copy(work.get(), slot, kRoundBytes);
    // A server mixes the two as well.
    (recorded && round % 5 != 4 ? replays : direct)[round % kKinds]();
    rank.backend.copy(slot, work.get(), kRoundBytes);
  }
  const Bytes got = download(rank.backend, all, before.size());
  must(rank.communicator.health());
  require_same(got, after, fmt::format("rounds of {} bytes", kRoundBytes));
}

void back_to_back(const Rank& rank) { play_rounds(rank, 240, false); }

void record_and_replay(const Rank& rank) {
  const bool staged = rank.transport == Transport::kUcx && rank.backend.traits().asynchronous;
  require(!staged || !rank.communicator.capturable(), "a graph cannot hold the host's part");
  if (rank.communicator.capturable()) play_rounds(rank, 30, true);
}

void check_aftermath(const Rank& rank) {
  require(!rank.communicator.health(), "the communicator reports no failure");
  for (int kind = 0; kind < kKinds; ++kind) {
    const Scene scene = round_scene(rank.mesh.shard(), kind);
    const Buffer block = upload(rank.backend, scene.before);
    scene.run(rank.communicator, block.get());
    must(rank.backend.finish());
  }
  const Bytes bytes = noise(1, 4096);
  const Buffer block = upload(rank.backend, bytes);
  const auto [self, ranks] = rank.mesh.shard();
  const PartialSend send{{(self + 1) % ranks, block.get(), 2048},
                         reinterpret_cast<const int64_t*>(block.get())};
  const Receive receive{(self + ranks - 1) % ranks, block.get() + 2048, 2048};
  rank.communicator.exchange_partial({&send, 1}, {&receive, 1});
  must(rank.backend.finish());
  require_same(download(rank.backend, upload(rank.backend, bytes), bytes.size()), bytes, "a copy");
}

}  // namespace

std::span<const Check> conformance_checks() {
  static constexpr Check kChecks[] = {
      {"all_gather", all_gather},
      {"all_reduce", all_reduce},
      {"same_bits", all_reduce_gives_every_rank_the_same_bits},
      {"odd_sizes", odd_sizes_and_alignments},
      {"all_to_all", all_to_all},
      {"subset", subset},
      {"several_buffers", several_buffers},
      {"beyond_largest_bytes", beyond_largest_bytes},
      {"partial", partial},
      {"back_to_back", back_to_back},
      {"record_and_replay", record_and_replay},
  };
  return kChecks;
}

void exchange_until_failure(const Rank& rank, const std::function<void()>& begun) {
  const Shard self = rank.mesh.shard();
  const Scene large = parcel_scene(self, 1, ring(self, 8 * kLargestBytes), 16);
  const Buffer block = upload(rank.backend, large.before);
  const Scene small[] = {round_scene(self, 0), round_scene(self, 1)};
  for (bool first = true; rank.communicator.health(); first = false) {
    large.run(rank.communicator, block.get());
    for (const Scene& scene : small) scene.run(rank.communicator, block.get());
    must(rank.backend.finish());
    if (first) begun();
  }
  check_aftermath(rank);
}

void wait_until_failure(const Rank& rank, const std::function<void()>& begun) {
  const auto [self, ranks] = rank.mesh.shard();
  const Buffer block = must(rank.backend.allocate(4096));
  const Receive receive{(self + 1) % ranks, block.get(), 4096};
  begun();
  rank.communicator.exchange({}, {&receive, 1});
  must(rank.backend.finish());
  check_aftermath(rank);
}

}  // namespace lockstep
