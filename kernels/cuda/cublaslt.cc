#include "kernels/cuda/cublaslt.h"

#include <array>
#include <bit>

#include "base/engine_sizes.h"
#include "kernels/cuda/cuda_library.h"
#include "kernels/cuda/memory.h"

#define LS_CUBLASLT_CALLS(X)              \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)

namespace lockstep {
namespace {

Status checked(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return internal_error("cuBLASLt failed to start, with status {}", static_cast<int>(status));
}

}  // namespace

struct CublasLt::Api {
#define LS_DECLARE(name) decltype(&::name) name = nullptr;
  LS_CUBLASLT_CALLS(LS_DECLARE)
#undef LS_DECLARE
};

// The library is column-major, so it sees out^T = weight * x^T.
class CublasLt::Layouts {
 public:
  Layouts(const Api& api, const Matmul& op)
      : weight(describe(api, op.weight)), x(describe(api, op.x)), out(describe(api, op.out)) {}

  using Layout =
      std::unique_ptr<cublasLtMatrixLayoutOpaque_t, decltype(&cublasLtMatrixLayoutDestroy)>;
  Layout weight, x, out;

 private:
  // A failure leaves it null, which the call that takes it then refuses.
  static Layout describe(const Api& api, ConstTensor tensor) {
    cublasLtMatrixLayout_t layout = nullptr;
    api.cublasLtMatrixLayoutCreate(&layout, tensor.dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_16BF,
                                   tensor.columns, tensor.rows, tensor.stride);
    return {layout, api.cublasLtMatrixLayoutDestroy};
  }
};

Result<CublasLt::Api> CublasLt::load() {
  LS_ASSIGN(const CudaLibrary library,
            CudaLibrary::open(fmt::format("libcublasLt.so.{}", CUDART_VERSION / 1000)));
  Api api;
#define LS_RESOLVE(call) LS_TRY(library.resolve(#call, api.call));
  LS_CUBLASLT_CALLS(LS_RESOLVE)
#undef LS_RESOLVE
  return api;
}

Result<std::unique_ptr<CublasLt>> CublasLt::open() {
  static const Result<Api> api = load();
  LS_TRY(api);
  LS_ASSIGN(Buffer workspace, allocate_on_device(kVendorWorkspaceBytes));
  std::unique_ptr<CublasLt> lt(new CublasLt(*api, std::move(workspace)));
  LS_TRY(checked(api->cublasLtCreate(&lt->handle_)));

  const cublasOperation_t transpose = CUBLAS_OP_T;
  LS_TRY(checked(api->cublasLtMatmulDescCreate(&lt->product_, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
  LS_TRY(checked(api->cublasLtMatmulDescSetAttribute(lt->product_, CUBLASLT_MATMUL_DESC_TRANSA,
                                                     &transpose, sizeof transpose)));

  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return checked(api->cublasLtMatmulPreferenceSetAttribute(lt->preference_, attribute, &value,
                                                             sizeof value));
  };
  LS_TRY(checked(api->cublasLtMatmulPreferenceCreate(&lt->preference_)));
  LS_TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kVendorWorkspaceBytes}));
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    LS_TRY(prefer(operand, uint32_t{16}));
  }
  return lt;
}

CublasLt::~CublasLt() {
  if (preference_) api_.cublasLtMatmulPreferenceDestroy(preference_);
  if (product_) api_.cublasLtMatmulDescDestroy(product_);
  if (handle_) api_.cublasLtDestroy(handle_);
}

size_t CublasLt::version() const { return api_.cublasLtGetVersion(); }

std::vector<VendorAlgorithm> CublasLt::candidates(const MatmulShape& shape, int tokens,
                                                  Numerics numerics) const {
  // Of the ways to sum a split, only this one keeps float32 until the end.
  const uint32_t splits = numerics == Numerics::kFast ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                      : CUBLASLT_REDUCTION_SCHEME_NONE;
  api_.cublasLtMatmulPreferenceSetAttribute(preference_, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                            &splits, sizeof splits);
  const auto dense = [](DType type, int rows, int columns) {
    return Tensor{nullptr, type, rows, columns, round_up(columns, 8)};
  };
  const Layouts layouts(api_, {dense(DType::kBF16, tokens, shape.inputs),
                               dense(DType::kBF16, shape.outputs, shape.inputs),
                               dense(shape.out, tokens, shape.outputs)});
  std::array<cublasLtMatmulHeuristicResult_t, 8> found{};
  int count = 0;
  const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
      handle_, product_, layouts.weight.get(), layouts.x.get(), layouts.out.get(),
      layouts.out.get(), preference_, found.size(), found.data(), &count);
  std::vector<VendorAlgorithm> algorithms;
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
    if (found[i].state != CUBLAS_STATUS_SUCCESS) continue;
    algorithms.push_back(std::bit_cast<VendorAlgorithm>(found[i].algo));
  }
  return algorithms;
}

bool CublasLt::enqueue(const Matmul& op, const VendorAlgorithm& algorithm,
                       cudaStream_t stream) const {
  const Layouts layouts(api_, op);
  const float one = 1;
  const float zero = 0;
  const auto pinned = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  // An algorithm from the cache may load its code here, while a graph is being recorded.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cublasStatus_t status = api_.cublasLtMatmul(
      handle_, product_, &one, op.weight.data, layouts.weight.get(), op.x.data, layouts.x.get(),
      &zero, op.out.data, layouts.out.get(), op.out.data, layouts.out.get(), &pinned,
      workspace_.get(), kVendorWorkspaceBytes, stream);
  cudaThreadExchangeStreamCaptureMode(&mode);
  return status == CUBLAS_STATUS_SUCCESS;
}

}  // namespace lockstep
