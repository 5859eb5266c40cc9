#include "worker/comm/connect/choice.h"

#include <algorithm>

#include "base/check.h"

namespace lockstep {

Result<Transport> choose_transport(std::span<const RankFacts> ranks) {
  LS_CHECK(!ranks.empty());
  const RankFacts& first = ranks.front();
  const auto differing = [&](auto field) {
    return std::ranges::find_if(ranks, [&](auto& rank) { return rank.*field != first.*field; });
  };
  if (const auto other = differing(&RankFacts::wanted); other != ranks.end()) {
    return invalid("rank 0 asks for transport {}, and rank {} for {}", name_of(first.wanted),
                   other - ranks.begin(), name_of(other->wanted));
  }
  if (const auto other = differing(&RankFacts::gpu); other != ranks.end()) {
    return invalid("a replica cannot mix CPUs and GPUs, as ranks 0 and {} do",
                   other - ranks.begin());
  }

  const Transport wanted = first.wanted;
  if (!first.gpu) {
    if (wanted == Transport::kAuto || wanted == Transport::kUcx) return Transport::kUcx;
    return invalid("--transport {} needs GPUs, and these workers run on CPUs; use ucx or auto",
                   name_of(wanted));
  }
  const auto remote = differing(&RankFacts::host);
  const bool one_host = remote == ranks.end();
  if (wanted == Transport::kAuto) return one_host ? Transport::kPeer : Transport::kNccl;
  if (!one_host && (wanted == Transport::kPeer || wanted == Transport::kPeerBounce)) {
    return invalid(
        "--transport {} needs every rank on one host, but rank 0 is on {} and rank {} on {}; "
        "use nccl, ucx or auto",
        name_of(wanted), first.host, remote - ranks.begin(), remote->host);
  }
  return wanted;
}

}  // namespace lockstep
