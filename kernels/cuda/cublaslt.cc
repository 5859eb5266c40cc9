#include "kernels/cuda/cublaslt.h"

#include <dlfcn.h>

#include <array>
#include <string>

#include "kernels/cuda/memory.h"

#define LS_CUBLASLT_CALLS(X)              \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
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

constexpr size_t kWorkspaceBytes = 32 << 20;  // what the library asks for on Hopper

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
  const std::string name = fmt::format("libcublasLt.so.{}", CUDART_VERSION / 1000);
  void* library = nullptr;
  for (const char* folder : {"", "/usr/local/cuda/lib64/", LOCKSTEP_CUDA_LIBRARIES "/"}) {
    if (!library) library = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (!library) return not_found("{} was not found; add its folder to LD_LIBRARY_PATH", name);
  Api api;
#define LS_RESOLVE(call)                                                  \
  api.call = reinterpret_cast<decltype(api.call)>(dlsym(library, #call)); \
  if (!api.call) return not_found("{} has no {}", name, #call);
  LS_CUBLASLT_CALLS(LS_RESOLVE)
#undef LS_RESOLVE
  return api;
}

Result<std::unique_ptr<CublasLt>> CublasLt::open() {
  static const Result<Api> api = load();
  LS_TRY(api);
  LS_ASSIGN(Buffer workspace, allocate_on_device(kWorkspaceBytes));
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
  LS_TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes}));
  LS_TRY(
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE}));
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

std::vector<CublasLt::Algorithm> CublasLt::candidates(const Matmul& op) const {
  const Layouts layouts(api_, op);
  std::array<cublasLtMatmulHeuristicResult_t, 8> found{};
  int count = 0;
  const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
      handle_, product_, layouts.weight.get(), layouts.x.get(), layouts.out.get(),
      layouts.out.get(), preference_, found.size(), found.data(), &count);
  std::vector<Algorithm> algorithms;
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(found[i].algo);
  }
  return algorithms;
}

bool CublasLt::enqueue(const Matmul& op, const Algorithm& algorithm, cudaStream_t stream) const {
  const Layouts layouts(api_, op);
  const float one = 1;
  const float zero = 0;
  return api_.cublasLtMatmul(handle_, product_, &one, op.weight.data, layouts.weight.get(),
                             op.x.data, layouts.x.get(), &zero, op.out.data, layouts.out.get(),
                             op.out.data, layouts.out.get(), &algorithm, workspace_.get(),
                             kWorkspaceBytes, stream) == CUBLAS_STATUS_SUCCESS;
}

}  // namespace lockstep
