// BlockSparseAttention on the copy engine and wgmma. A stage is a whole block, and a warpgroup has
// 64 queries. With blocks of 128, two warpgroups share the keys and take turns, so that one's
// softmax runs during the other's products. With blocks of 64, two thread blocks share a
// multiprocessor instead.

#include "kernels/cuda/block_sparse_lists.cuh"
#include "kernels/cuda/block_sparse_loop.cuh"
#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/ptx/wgmma_attention.cuh"
#include "kernels/cuda/tensor_map.h"

namespace lockstep {
namespace {

constexpr int kGroupThreads = 4 * kWarp;
constexpr int kRunColumns = 64;  // a stage holds these of every row, and then the next
constexpr int kRunBytes = kRunColumns * 2;

// The scheduler and the loader are half of a further warpgroup.
constexpr int threads_for(int block) { return (block / 64 + 1) * kGroupThreads; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kTurnGate = 1;  // of the first warpgroup; the second's follows

template <int kWidth, int kBlock>
class SparseWarpgroups {
 public:
  static constexpr int kDim = kWidth, kKeys = kBlock, kRows = kBlock;
  static constexpr int kWarps = kRows / 16;
  static constexpr int kFillers = 1, kReaders = kWarps;
  static constexpr int kStageBytes = kBlock * kDim * 2;

  using Memory = SparseMemory<kStageBytes>;

  class Loader {
   public:
    __device__ explicit Loader(Memory memory) : memory_(memory), ring_(memory.stage_ring()) {}

    // Fills a stage with zeros and then `rows` from `row`: see describe_blocks().
    __device__ void send_rows(StageNote note, const SparseOperand& operand, int row, int column,
                              int rows) {
      const int slot = open(note);
      if (!leads_warp()) return;
      ptx::arrive_expecting(ring_.filled(slot), kStageBytes);
      ptx::broadcast_box(memory_.stage(slot), &operand.map,
                         {0, rows - kBlock, column / kRunColumns, row}, ring_.filled(slot), 1,
                         ptx::cache_policy(note.kind() == StageNote::kQueries));
    }

    __device__ void finish() {
      const int slot = open(StageNote::of(StageNote::kEnd));
      if (leads_warp()) ptx::arrive(ring_.filled(slot));
    }

   private:
    __device__ int open(StageNote note) {
      ring_.await_room();
      ring_.write(note.word);
      return ring_.advance();
    }

    Memory memory_;
    WordRing ring_;
  };

  __device__ static void take_registers() { ptx::raise_registers<kPaired ? 232 : 216>(); }
  __device__ static void give_registers() { ptx::lower_registers<40>(); }

  __device__ SparseWarpgroups() : group_(warp_index() / 4) {
    if (group_ == 1) end_turn();
  }

  // Takes the turn that the second warpgroup passed last.
  __device__ void finish() const {
    if (group_ == 0) begin_turn();
  }

  __device__ void begin_turn() const {
    if constexpr (kPaired) ptx::wait_at_gate(kTurnGate + group_, 2 * kGroupThreads);
  }

  __device__ void end_turn() const {
    if constexpr (kPaired) ptx::pass_gate(kTurnGate + 1 - group_, 2 * kGroupThreads);
  }

  // Queries stay in registers, which frees their stage and spares shared memory's bandwidth.
  __device__ static void load_queries(uint32_t (&queries)[kDim / 16][4], uint32_t stage) {
    const unsigned lane = threadIdx.x % kWarp;
    const uint32_t row = stage + (threadIdx.x / kWarp * 16 + lane % 16) * kRunBytes;
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      const unsigned piece = step % 4 * 2 + lane / 16;
      ptx::load_blocks(queries[step], row + step / 4 * kRunStride + (piece ^ lane % 8) * 16);
    }
  }

  __device__ static void start_scores(float (&scores)[kKeys / 8][4],
                                      const uint32_t (&queries)[kDim / 16][4], uint32_t stage) {
    const uint64_t keys = ptx::wgmma_descriptor(stage);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      const int offset = step / 4 * kRunStride + step % 4 * 32;
      ptx::wgmma_bf16(scores, queries[step], ptx::wgmma_advanced(keys, offset / 16), step > 0);
    }
    ptx::wgmma_commit();
  }

  __device__ static void start_values(float (&o)[kDim / 8][4],
                                      const uint32_t (&weights)[kKeys / 16][4], uint32_t stage) {
    const uint64_t values = ptx::wgmma_descriptor(stage, 8 * kRunBytes, kRunStride);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const int offset = step * 16 * kRunBytes;
      ptx::wgmma_by_columns<false>(o, weights[step], ptx::wgmma_advanced(values, offset / 16),
                                   true);
    }
    ptx::wgmma_commit();
  }

  // Keeps the work that makes these registers before this point, and their uses after it.
  template <class... Registers>
  __device__ static void settle(Registers&... registers) {
    (ptx::pin(registers), ...);
  }

  // Waits for all products but the newest `kPending`.
  template <int kPending, class... Registers>
  __device__ static void await(Registers&... registers) {
    ptx::wgmma_wait<kPending>();
    settle(registers...);
  }

  __device__ static void release(uint32_t freed) {
    __syncwarp();
    if (leads_warp()) ptx::arrive(freed);
  }

  __device__ static void release_loaded(uint32_t freed) {
    ptx::fence_bulk_copies();  // the warp's last loads may still be on their way
    release(freed);
  }

 private:
  static constexpr bool kPaired = kWarps == 8;
  static constexpr int kRunStride = kBlock * kRunBytes;

  int group_;
};

#endif

template <int kDim, int kBlock>
__global__ void __launch_bounds__(threads_for(kBlock), 128 / kBlock)
    sparse_warpgroups([[maybe_unused]] const __grid_constant__ BlockSparseJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte shared[];
  using Unit = SparseWarpgroups<kDim, kBlock>;
  run_sparse_block<CountedTickets, Unit, ListedBlocks<Unit>>(job, shared);
#endif
}

// The dimensions are a run's columns, a block's rows, the runs of a row, and the row at which the
// block starts. A box that begins at a negative row of its block thus takes zeros for so many rows,
// and leaves out as many at the block's end.
cudaError_t describe_blocks(SparseOperand& operand, const BlockSparseShape& shape) {
  const ConstTensor& matrix = operand.matrix;
  return encode_tensor_map(&operand.map, matrix.data, sizeof(bf16),
                           {{kRunColumns, 0, kRunColumns},
                            {shape.block, matrix.row_bytes(), shape.block},
                            {matrix.columns / kRunColumns, kRunBytes, shape.head_dim / kRunColumns},
                            {matrix.rows, matrix.row_bytes(), 1}},
                           kRunBytes);
}

}  // namespace

cudaError_t enqueue_sparse_warpgroups(const Queue& queue, const BlockSparseJob& job,
                                      const SparseLaunch& plan) {
  const BlockSparseShape& shape = job.op.shape;
  BlockSparseJob mapped = job;
  for (SparseOperand* operand : {&mapped.q, &mapped.k, &mapped.v}) {
    if (const cudaError_t error = describe_blocks(*operand, shape)) return error;
  }
  const auto narrow = shape.block == 64 ? sparse_warpgroups<64, 64> : sparse_warpgroups<64, 128>;
  const auto wide = shape.block == 64 ? sparse_warpgroups<128, 64> : sparse_warpgroups<128, 128>;
  return launch_with_room(queue, shape.head_dim == 64 ? narrow : wide,
                          {dim3(plan.blocks), threads_for(shape.block), plan.shared_bytes}, mapped);
}

}  // namespace lockstep
