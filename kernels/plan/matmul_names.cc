#include "kernels/plan/matmul_plan.h"

namespace lockstep {

const char* name_of(MatmulRole role) {
  constexpr const char* kNames[] = {"qkv", "output", "gate_up", "down", "router", "head"};
  return kNames[static_cast<int>(role)];
}

const char* name_of(MatmulKernel kernel) {
  constexpr const char* kNames[] = {"generic", "vector", "matrix", "cuBLASLt", "unfused"};
  return kNames[static_cast<int>(kernel)];
}

const char* name_of(PlanSource source) {
  constexpr const char* kNames[] = {"fallback", "heuristic", "explicit policy", "measured now",
                                    "measured earlier"};
  return kNames[static_cast<int>(source)];
}

std::string describe(const MatmulShape& shape) {
  std::string text = fmt::format("{} {} x {} {}", name_of(shape.role), shape.outputs, shape.inputs,
                                 name_of(shape.weight));
  if (shape.paired_outputs > 0) {
    text += fmt::format(" + {} {}", shape.paired_outputs, name_of(shape.paired_weight));
  }
  if (shape.groups > 1) text += fmt::format(" in {} groups", shape.groups);
  text += fmt::format(" to {}", name_of(shape.out));
  if (shape.epilogue == Epilogue::kSwiGlu) text += ", then SwiGLU";
  if (shape.epilogue == Epilogue::kNominate) text += ", then argmax";
  return text;
}

std::string describe_tiling(const Execution& execution) {
  if (execution.kernel == MatmulKernel::kVector) {
    const VectorTiling& tiling = execution.vector;
    return fmt::format("{} tokens x {} rows, {} warps, {} stages, {} resident", tiling.tokens,
                       tiling.rows(), tiling.warps, tiling.stages, tiling.resident);
  }
  if (execution.kernel == MatmulKernel::kMatrix) {
    const MatrixTiling& tiling = execution.matrix;
    return fmt::format("{} tokens x {} rows, cluster {}x{}, {}+{}+{} stages, {} resident",
                       tiling.tokens, tiling.rows, tiling.token_cluster, tiling.cluster,
                       tiling.stages, tiling.weight_stages, tiling.out_buffers, tiling.residents);
  }
  return "";
}

std::string describe(const Execution& execution) {
  const std::string tiling = describe_tiling(execution);
  return fmt::format("{}{}{}", name_of(execution.kernel), tiling.empty() ? "" : " ", tiling);
}

}  // namespace lockstep
