#include "kernels/cuda/open_queue.h"

#include "kernels/cuda/cuda_status.h"
#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/matmul_kernels.h"

namespace lockstep {

Result<OpenQueue> open_queue(int index) {
  cudaDeviceProp card{};
  LS_TRY(checked(cudaGetDeviceProperties(&card, index), "to describe the GPU"));
  if (card.major < 8) {
    return invalid("{} has compute capability {}.{}; the least is 8.0 (or pass --device cpu)",
                   card.name, card.major, card.minor);
  }
  LS_TRY(checked(cudaSetDevice(index), "to open the GPU"));

  GpuFacts gpu{.multiprocessors = card.multiProcessorCount,
               .block_shared_bytes = static_cast<int>(card.sharedMemPerBlockOptin),
               .capability = card.major * 10 + card.minor};
  LS_TRY(checked(loaded_code(&gpu.code), "to load this build's kernels"));
  LS_TRY(checked(configure_vector(gpu), "to configure the vector kernels"));
  LS_TRY(checked(configure_matrix(gpu), "to configure the matrix kernels"));
  LS_TRY(checked(configure_router(gpu), "to configure the router kernel"));
  LS_TRY(checked(configure_vector_experts(gpu), "to configure the experts' vector kernels"));
  LS_TRY(checked(configure_grouped_experts(gpu), "to configure the experts' grouped kernels"));
  LS_TRY(checked(configure_attention(), "to configure the attention kernels"));

  std::string uuid;
  for (const char byte : card.uuid.bytes) uuid += fmt::format("{:02x}", static_cast<uint8_t>(byte));

  cudaStream_t stream = nullptr;
  LS_TRY(checked(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to open a stream"));
  return OpenQueue{.index = index,
                   .device = {card.name, fmt::format("sm_{}{}", card.major, card.minor),
                              static_cast<int64_t>(card.totalGlobalMem), uuid},
                   .queue = {stream, gpu, gpu.code != GpuCode::kSm80},
                   .stream = {stream, cudaStreamDestroy}};
}

}  // namespace lockstep
