#include "worker/comm/connect/link_check.h"

#include <algorithm>

#include "system/log.h"

namespace lockstep {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kTrialBytes[] = {256 * kKiB, 256 * kKiB, 256 * kKiB, kMiB,
                                   kMiB,       kMiB,       16 * kMiB,  16 * kMiB};
constexpr int64_t kMostBytes = std::ranges::max(kTrialBytes);

// Words differ by link, trial and place, so stale and misplaced bytes show as well as damaged ones.
uint64_t pattern_word(Link link, int trial, uint64_t index) {
  const uint64_t key = (uint64_t{1} * link.from << 16 | link.to) << 8 | (trial + 1);
  const uint64_t product = (key << 24 | index) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 32);
}

struct Buffers {
  Buffer host;
  Buffer source;
  Buffer target;
};

// Sends over `out` while receiving over `in`. False if what came was wrong.
Result<bool> run_trial(Communicator& communicator, Backend& backend, const Buffers& buffers,
                       Link out, Link in, int trial) {
  const int64_t bytes = kTrialBytes[trial];
  const std::span words(reinterpret_cast<uint64_t*>(buffers.host.get()), bytes / sizeof(uint64_t));
  for (size_t i = 0; i < words.size(); ++i) words[i] = pattern_word(out, trial, i);
  const Send send{out.to, buffers.source.get(), bytes};
  const Receive receive{in.from, buffers.target.get(), bytes};
  backend.copy(buffers.source.get(), words.data(), bytes);
  communicator.exchange({&send, 1}, {&receive, 1});
  backend.copy(words.data(), buffers.target.get(), bytes);
  LS_TRY(backend.finish());
  LS_TRY(communicator.health());
  uint64_t wrong_bits = 0;
  for (size_t i = 0; i < words.size(); ++i) wrong_bits |= words[i] ^ pattern_word(in, trial, i);
  return wrong_bits == 0;
}

// One character for each sender: 'x' if its link to this rank is bad.
Result<std::string> check_incoming(Communicator& communicator, const TransportSetup& setup) {
  LS_ASSIGN(Buffer host, setup.backend.allocate_host(kMostBytes));
  LS_ASSIGN(Buffer source, setup.backend.allocate(kMostBytes));
  LS_ASSIGN(Buffer target, setup.backend.allocate(kMostBytes));
  const Buffers buffers{std::move(host), std::move(source), std::move(target)};
  // Ranks that are still allocating would hold up the device waits of those that share their GPU.
  LS_TRY(setup.mesh.gather_all(""));
  const auto [rank, ranks] = communicator.shard();
  std::string verdicts(ranks, '.');
  for (int shift = 1; shift < ranks; ++shift) {
    const Link out{rank, (rank + shift) % ranks};
    const Link in{(rank + ranks - shift) % ranks, rank};
    for (int trial = 0; trial < std::ssize(kTrialBytes); ++trial) {
      if (setup.aborted) return unavailable("it was aborted");
      LS_ASSIGN(const bool intact, run_trial(communicator, setup.backend, buffers, out, in, trial));
      if (!intact) verdicts[in.from] = 'x';
    }
  }
  return verdicts;
}

std::string describe(std::span<const Link> links, const Mesh& mesh) {
  std::string text;
  for (const Link link : links) {
    text += fmt::format("{}from rank {} to rank {}", text.empty() ? "" : ", ",
                        mesh.replica_rank(link.from), mesh.replica_rank(link.to));
  }
  return text;
}

}  // namespace

Result<std::vector<Link>> find_bad_links(Communicator& communicator, const TransportSetup& setup) {
  const Result<std::string> mine = check_incoming(communicator, setup);
  if (!mine) return within("checking the links", mine.error());
  LS_ASSIGN(const std::vector<std::string> verdicts, setup.mesh.gather_all(*mine));
  std::vector<Link> bad;
  for (int from = 0; from < std::ssize(verdicts); ++from) {
    for (int to = 0; to < std::ssize(verdicts); ++to) {
      if (verdicts[to].at(from) == 'x') bad.push_back({from, to});
    }
  }
  return bad;
}

Result<std::unique_ptr<Communicator>> open_checked(Transport transport,
                                                   const OpenCommunicator& open,
                                                   const TransportSetup& setup) {
  // A link that fails only now and then may first show on a later pass. Each pass bounces more.
  for (std::vector<Link> bounced;;) {
    LS_ASSIGN(std::unique_ptr<Communicator> communicator, open(bounced));
    LS_ASSIGN(const std::vector<Link> bad, find_bad_links(*communicator, setup));
    if (bad.empty()) return communicator;
    const bool bounced_before = std::ranges::find_first_of(bad, bounced) != bad.end();
    if (transport != Transport::kPeer || bounced_before) {
      return internal_error("the {} transport corrupts data {}{}", name_of(transport),
                            describe(bad, setup.mesh),
                            bounced_before ? ", even through host memory" : "");
    }
    log_warning("peer memory corrupts data {}; bouncing through host memory",
                describe(bad, setup.mesh));
    bounced.insert(bounced.end(), bad.begin(), bad.end());
    std::ranges::sort(bounced);
  }
}

}  // namespace lockstep
