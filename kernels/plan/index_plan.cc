#include "kernels/plan/index_plan.h"

namespace lockstep {

std::string name_of(const IndexForm& form) {
  return fmt::format("index-{}/{}x{}", form.warpgroups ? "wgmma" : "mma", form.heads, form.width);
}

Result<IndexForm> choose_index(const IndexShape& shape, const GpuFacts& gpu, int longest_run) {
  if (shape.heads < 1 || shape.heads > kIndexWarpHeads) {
    return invalid("index_n_heads is {}; the CUDA kernels take 1 to {}", shape.heads,
                   kIndexWarpHeads);
  }
  if (shape.head_dim < 1 || shape.head_dim % kIndexWidthStep != 0 || shape.head_dim > kIndexWidth) {
    return invalid("index_head_dim is {}; the CUDA kernels take multiples of {} up to {}",
                   shape.head_dim, kIndexWidthStep, kIndexWidth);
  }
  if (shape.selected < 1 || shape.selected > kMaxSelected) {
    return invalid("index_topk is {}; the CUDA kernels take 1 to {}", shape.selected, kMaxSelected);
  }
  const IndexForm form = nearest_index_form(shape.heads, shape.head_dim, longest_run, gpu);
  if (form.shared_bytes() >= gpu.block_shared_bytes) {
    return invalid("{} needs over {} bytes of shared memory, and this GPU gives a block {}",
                   name_of(form), form.shared_bytes(), gpu.block_shared_bytes);
  }
  return form;
}

}  // namespace lockstep
