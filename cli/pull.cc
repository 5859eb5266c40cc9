#include "cli/pull.h"

#include "checkpoint/locate.h"

namespace lockstep {

Status run_pull(const PullOptions& options) {
  LS_ASSIGN(const std::filesystem::path path, locate_model(options.model, ModelFiles::kWeights));
  fmt::print("{}\n", path.string());
  return {};
}

}  // namespace lockstep
