#include "cli/parallel_flags.h"

#include <algorithm>

#include "cli/flags.h"
#include "coordinator/core/cluster_options.h"
#include "kernels/dispatch_ops.h"

namespace lockstep {
namespace {

Status check_sizes(Parallelism sizes) {
  if (sizes.ranks() % std::min(sizes.tensor, sizes.expert) != 0) {
    return invalid("expected a multiple or a divisor of --tensor-parallel-size {}, and got {}",
                   sizes.tensor, sizes.expert);
  }
  if (sizes.expert == 1 || sizes.ranks() <= kMaxDispatchRanks) return {};
  return invalid("experts are spread over at most {} ranks, not {}", kMaxDispatchRanks,
                 sizes.ranks());
}

Result<int> parse_replicas(std::string_view text) {
  constexpr int kMost = 4096;
  if (text == "auto") return kAutoReplicas;
  if (const Result<int> count = parse_int(text, 1, kMost)) return count;
  return invalid("expected a whole number from 1 to {} or auto, and got '{}'", kMost, text);
}

}  // namespace

std::vector<Flag> parallel_flags(Parallelism& sizes, int most_ranks) {
  const auto follow_tensor = [&sizes](const std::string& text) -> Status {
    LS_ASSIGN(const bool enabled, parse_bool(text));
    if (enabled) sizes.expert = sizes.tensor;
    return check_sizes(sizes);
  };
  const auto set_expert = [&sizes, most_ranks](const std::string& text) -> Status {
    LS_ASSIGN(sizes.expert, parse_int(text, 1, most_ranks));
    return check_sizes(sizes);
  };
  return {
      {"tensor-parallel-size", "N", "workers that divide each matrix [1]",
       parsed(sizes.tensor, parse_int, 1, most_ranks)},
      {"enable-expert-parallel", "", "--expert-parallel-size defaults to the tensor-parallel size",
       follow_tensor, Flag::Form::kToggle},
      {"expert-parallel-size", "N", "sets of experts; a replica has the larger size in workers [1]",
       set_expert},
  };
}

Flag replicas_flag(int& replicas) {
  return {"data-parallel-size", "N|auto",
          "replicas of the model, or as many as the workers allow [1]",
          parsed(replicas, parse_replicas)};
}

}  // namespace lockstep
