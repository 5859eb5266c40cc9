#pragma once

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernels/plan/findings.h"
#include "kernels/plan/matrix_tiling.h"
#include "kernels/plan/vector_tiling.h"
#include "kernels/plan/workload.h"

// How a GPU runs a matmul. Under exact numerics every answer gives the same bits, so this is only
// about speed.

namespace lockstep {

// A decode step is replayed from a graph, in which our kernels overlap one another.
enum class Phase : uint8_t { kDecode, kPrefill };

struct MatmulRequest {
  int tokens = 0;
  MatmulShape shape;
  Phase phase = Phase::kPrefill;
  bool inputs_aligned = true;  // rows of x and of the weights start on 16 bytes
  bool output_aligned = true;  // and those of the product

  auto operator<=>(const MatmulRequest&) const = default;
};

// As a model makes it.
constexpr MatmulRequest usual_request(const MatmulShape& shape, int tokens,
                                      Phase phase = Phase::kPrefill) {
  return {tokens, shape, phase, shape.inputs % 8 == 0};
}

enum class MatmulKernel : uint8_t {
  kGeneric,  // any geometry, slowly
  kVector,
  kMatrix,
  kVendor,   // cuBLASLt, after a blocked weight has been expanded to bf16
  kUnfused,  // each of parts_of() as it is planned by itself, and then the epilogue
};

struct Execution {
  MatmulKernel kernel = MatmulKernel::kGeneric;
  VectorTiling vector;  // of kVector
  MatrixTiling matrix;  // of kMatrix

  bool operator==(const Execution&) const = default;
};

struct MatmulCandidate {
  Execution execution;
  Admission needs = Admission::kStable;
};

enum class PlanSource : uint8_t {
  kFallback,  // what the heuristic wants cannot run it
  kHeuristic,
  kPolicy,
  kMeasuredNow,
  kMeasuredEarlier,
};

struct MatmulPlan {
  Execution execution;
  PlanSource source = PlanSource::kFallback;
  VendorAlgorithm algorithm{};  // of kVendor
};

// The largest bf16 copy of a blocked weight that is made for cuBLASLt.
inline constexpr int64_t kMostExpandedBytes = 256 << 20;

constexpr int64_t expanded_bytes(const MatmulShape& shape) {
  return is_blocked(shape.weight) ? shape.outputs * bytes_of(DType::kBF16, shape.inputs) : 0;
}

// One step less fused: the product without its epilogue, or else the two halves of a pair, or one
// group, which stands for them all. None for a plain matmul.
std::vector<MatmulShape> parts_of(const MatmulShape& shape);

class MatmulPlanner {
 public:
  // `findings` must outlive it, and may change.
  MatmulPlanner(const GpuFacts& gpu, const KernelPolicy& policy, const Findings& findings)
      : gpu_(gpu), policy_(policy), findings_(findings) {}

  // Refuses, by name, what no kernel can run.
  Result<MatmulPlan> plan(const MatmulRequest& request) const;

  // All that plan() may answer under the policy, each kernel's likely fastest tiling first. kVendor
  // is among them even before an algorithm has been admitted.
  std::vector<MatmulCandidate> candidates(const MatmulRequest& request) const;

  // The candidate that stands for `measured`, which was one at another count of the band: the same,
  // but for the stages that fewer tokens leave room for.
  std::optional<Execution> counterpart(const MatmulRequest& request,
                                       const Execution& measured) const;

  // Whether a plain matmul goes to cuBLASLt unmeasured, once an algorithm is admitted.
  bool wants_vendor(const MatmulRequest& request) const;

  // Enough for the usual requests of the workloads. Refuses as plan() does.
  Result<int64_t> workspace_bytes(std::span<const MatmulWorkload> workloads) const;

 private:
  using Candidates = std::vector<MatmulCandidate>;

  bool vendor_pays(const MatmulRequest& request) const;
  bool vendor_may_pay(const MatmulRequest& request) const;
  Result<MatmulPlan> unmeasured(const MatmulRequest& request, const Candidates& all) const;
  Result<MatmulPlan> unmeasured_plain(const MatmulRequest& request, const Candidates& all) const;
  std::optional<MatmulPlan> measured(const MatmulRequest& request) const;
  Result<MatmulPlan> leading_part(const MatmulRequest& request) const;
  Result<int64_t> band_workspace(const MatmulShape& shape, TokenBand band, bool reached) const;

  GpuFacts gpu_;
  KernelPolicy policy_;
  const Findings& findings_;
};

// The bytes of one launch, not counting the parts of an unfused one.
int64_t launch_workspace(MatmulKernel kernel, const MatmulShape& shape, int tokens);

const char* name_of(MatmulRole role);
const char* name_of(MatmulKernel kernel);
const char* name_of(PlanSource source);

// "gate_up 28672 x 4096 q4_k to bf16, then SwiGLU"
std::string describe(const MatmulShape& shape);
// "8 tokens x 32 rows, 4 warps, 3 stages, 1 resident". Empty for a kernel that has no tiling.
std::string describe_tiling(const Execution& execution);
// The kernel and its tiling. No two executions share it.
std::string describe(const Execution& execution);

}  // namespace lockstep
