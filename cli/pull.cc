#include "cli/pull.h"

#include "checkpoint/locate.h"

namespace lockstep {

Status run_pull(const PullOptions& options) {
  LS_ASSIGN(const std::filesystem::path folder, locate_model(options.model, ModelFiles::kWeights));
  fmt::print("{}\n", folder.string());
  return {};
}

}  // namespace lockstep
