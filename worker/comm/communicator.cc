#include "worker/comm/communicator.h"

#include <vector>

namespace lockstep {

void Communicator::all_to_all(const std::byte* source, std::span<const Range> sent,
                              std::byte* target, std::span<const Range> received) {
  const int ranks = shard().ranks;
  LS_CHECK(std::ssize(sent) == ranks && std::ssize(received) == ranks);
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int rank = 0; rank < ranks; ++rank) {
    sends.push_back({rank, source + sent[rank].begin, sent[rank].size()});
    receives.push_back({rank, target + received[rank].begin, received[rank].size()});
  }
  exchange(sends, receives);
}

}  // namespace lockstep
