#include "kernels/plan/attention_choice.h"

namespace lockstep {
namespace {

constexpr int kNarrowWidth = 64;
constexpr int kFullWidth = 128;

// Rows of the cache are copied in pieces of this size.
constexpr int kPieceBytes = 16;

const char* kernel_name(AttentionKernel kernel) {
  if (kernel == AttentionKernel::kDecode) return "decode-mma";
  return kernel == AttentionKernel::kPrefillWarps ? "prefill-mma" : "prefill-wgmma";
}

}  // namespace

std::string name_of(const AttentionForm& form) {
  return fmt::format("{}/{}/{}", kernel_name(form.kernel), form.width, name_of(form.cache));
}

std::vector<AttentionForm> attention_forms() {
  using enum AttentionKernel;
  std::vector<AttentionForm> forms;
  for (const AttentionKernel kernel : {kPrefillWarpgroups, kPrefillWarps, kDecode}) {
    for (const int width : {kNarrowWidth, kFullWidth}) {
      for (const DType cache : {DType::kBF16, DType::kE4M3})
        forms.push_back({kernel, width, cache});
    }
  }
  return forms;
}

Result<AttentionForm> choose_attention(const AttentionShape& shape, DType cache,
                                       AttentionPhase phase, const GpuFacts& gpu) {
  if (cache != DType::kBF16 && cache != DType::kE4M3) {
    return invalid("the KV cache is {}; the CUDA kernels take bf16 or e4m3", name_of(cache));
  }
  const int multiple = kPieceBytes / size_of(cache);
  if (shape.head_dim <= 0 || shape.head_dim % multiple != 0 || shape.head_dim > kFullWidth) {
    return invalid(
        "head_dim is {}; with a KV cache in {} the CUDA kernels take multiples of {} up to {}",
        shape.head_dim, name_of(cache), multiple, kFullWidth);
  }
  const int width = shape.head_dim <= kNarrowWidth ? kNarrowWidth : kFullWidth;
  if (phase == AttentionPhase::kDecode)
    return AttentionForm{AttentionKernel::kDecode, width, cache};
  const bool warpgroups = gpu.code == GpuCode::kSm90a && shape.head_dim == width;
  return AttentionForm{
      warpgroups ? AttentionKernel::kPrefillWarpgroups : AttentionKernel::kPrefillWarps, width,
      cache};
}

}  // namespace lockstep
