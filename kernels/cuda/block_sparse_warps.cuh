#pragma once

// The Unit of block_sparse_loop.cuh for any card: 16-byte copies and mma.sync.

#include "kernels/cuda/attention_task.cuh"
#include "kernels/cuda/block_sparse_job.h"
#include "kernels/cuda/block_sparse_ring.cuh"

namespace lockstep {

template <int kWidth, int kConsumers>
struct SparseWarps {
  static constexpr int kDim = kWidth, kKeys = kSparseStepKeys;
  static constexpr int kWarps = kConsumers, kRows = 16 * kWarps;
  static constexpr int kThreads = (kWarps + 2) * kWarp;
  // Each lane of the loader arrives for its copies, and the first for the note too.
  static constexpr int kFillers = kWarp + 1, kReaders = kWarps * kWarp;

  using Format = HeadFormat<kDim, DType::kBF16>;
  using Rows = Format::Stored;
  using Memory = SparseMemory<kKeys * kDim * 2>;

  class Loader {
   public:
    __device__ explicit Loader(Memory memory) : memory_(memory), ring_(memory.stage_ring()) {}

    // `copy` starts the copies into a stage.
    template <class Copy>
    __device__ void send(StageNote note, Copy copy) {
      ring_.await_room();
      copy(Rows{memory_.stage(ring_.slot())});
      ring_.write(note.word);
      const uint32_t filled = ring_.filled(ring_.advance());
      ptx::arrive_after_copies(filled);
      if (leads_warp()) ptx::arrive(filled);
    }

    // Fills `height` rows with zeros and then `rows` from `first`, each padded with zeros.
    __device__ void send_rows(StageNote note, const bf16* first, int64_t stride, int columns,
                              int rows, int height) {
      send(note, [&](Rows stage) {
        const int piece = threadIdx.x % Rows::kPieces;
#pragma unroll 4
        for (int row = threadIdx.x % kWarp / Rows::kPieces; row < height;
             row += kWarp / Rows::kPieces) {
          const int from = row - (height - rows);
          const bool real = from >= 0 && piece * 8 < columns;
          ptx::copy_or_zero(stage.at(row, piece), first + (real ? from * stride + piece * 8 : 0),
                            real);
        }
      });
    }

    // Fills a whole stage likewise.
    __device__ void send_rows(StageNote note, const SparseOperand& operand, int row, int column,
                              int rows) {
      send_rows(note, operand.matrix.row<bf16>(row) + column, operand.matrix.stride, kDim, rows,
                kKeys);
    }

    __device__ void finish() {
      send(StageNote::of(StageNote::kEnd), [](Rows) {});
      ptx::close_copy_group();
      ptx::await_copy_groups<0>();
    }

   private:
    Memory memory_;
    WordRing ring_;
  };

  __device__ static void load_queries(uint32_t (&queries)[kDim / 16][4], uint32_t stage) {
    const uint32_t own = Rows{stage}.at(threadIdx.x / kWarp * 16 + lane() % 16, lane() / 16);
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      ptx::load_blocks(queries[step], Rows::moved(own, 0, 2 * step));
    }
  }

  __device__ static void start_scores(float (&scores)[kKeys / 8][4],
                                      const uint32_t (&queries)[kDim / 16][4], uint32_t stage) {
    const uint32_t own = Rows{stage}.at(lane() % 8, lane() / 8);
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int step = 0; step < kDim / 16; step += 2) {
#pragma unroll
      for (int block = 0; block < kKeys / 8; ++block) {
        uint32_t k[4];
        ptx::load_blocks(k, Rows::moved(own, block * 8, 2 * step));
        ptx::mma(scores[block], queries[step], k[0], k[1]);
        ptx::mma(scores[block], queries[step + 1], k[2], k[3]);
      }
    }
  }

  __device__ static void start_values(float (&o)[kDim / 8][4],
                                      const uint32_t (&weights)[kKeys / 16][4], uint32_t stage) {
    const uint32_t own = Rows{stage}.at(lane() % 16, lane() / 16);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int piece = 0; piece < kDim / 8; piece += 2) {
        uint32_t v[4];
        ptx::load_blocks_transposed(v, Rows::moved(own, step * 16, piece));
        ptx::mma(o[piece], weights[step], v[0], v[1]);
        ptx::mma(o[piece + 1], weights[step], v[2], v[3]);
      }
    }
  }

  __device__ static void release(uint32_t freed) { ptx::arrive(freed); }
  __device__ static void release_loaded(uint32_t freed) { release(freed); }

  // These products end before they return, and all warps have the same registers.
  template <int kPending, class... Registers>
  __device__ static void await(Registers&...) {}
  template <class... Registers>
  __device__ static void settle(Registers&...) {}
  __device__ static void begin_turn() {}
  __device__ static void end_turn() {}
  __device__ static void finish() {}
  __device__ static void take_registers() {}
  __device__ static void give_registers() {}

 private:
  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
};

// With as many queries as keys in a stage.
template <int kWidth>
using SquareWarps = SparseWarps<kWidth, kSparseStepKeys / 16>;

}  // namespace lockstep
