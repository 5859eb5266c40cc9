#pragma once

// The persistent block of every form of block-sparse attention:
//
//   source -> scheduler warp -> ring of tiles -> loader warp -> ring of stages -> consumer warps
//
// It is made of three policies. A Source is as in block_sparse_schedule.cuh. A Unit copies rows and
// multiplies them, with one card's instructions. A Form knows where a tile's rows are, which of its
// keys are hidden, and where its results go.

#include "kernels/cuda/attention_task.cuh"
#include "kernels/cuda/block_sparse_schedule.cuh"
#include "kernels/cuda/block_sparse_softmax.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep {

// The tile loop. Each warp has 16 of a run's queries. A step's scores are turned into weights while
// the weights of the step before are multiplied by their values.
template <class Unit, class Form>
__device__ inline void attend_runs(const typename Form::Job& job, typename Unit::Memory memory) {
  constexpr int kDim = Unit::kDim, kKeys = Unit::kKeys;
  WordRing ring = memory.stage_ring();
  const Unit unit;
  Form form(job);
  StageNote note{ring.read()};
  while (note.kind() == StageNote::kQueries) {
    const uint32_t run = note.detail();
    uint32_t queries[kDim / 16][4];
    const int staged = ring.advance();
    unit.load_queries(queries, memory.stage(staged));
    unit.release_loaded(ring.freed(staged));
    AttentionState<2, kDim> state;
    note = {ring.read()};
    if (note.kind() == StageNote::kKeys) {
      float scores[kKeys / 8][4];
      uint32_t weights[kKeys / 16][4];
      int keys = ring.advance(), values;
      unit.begin_turn();
      unit.start_scores(scores, queries, memory.stage(keys));
      unit.end_turn();
      unit.template await<0>(scores);
      unit.release(ring.freed(keys));
      if (note.detail() != 0) Form::hide(scores, note.detail());
      weigh_scores(state, scores, job.scale);
      ring.await_filled();
      for (;;) {
        round_weights(weights, scores);
        values = ring.advance();
        note = {ring.read()};
        if (note.kind() != StageNote::kKeys) break;
        keys = ring.advance();
        unit.settle(weights, state.o);
        unit.begin_turn();
        unit.start_scores(scores, queries, memory.stage(keys));
        unit.start_values(state.o, weights, memory.stage(values));
        unit.end_turn();
        unit.template await<1>(scores);
        unit.release(ring.freed(keys));
        if (note.detail() != 0) Form::hide(scores, note.detail());
        const RowDecay decay = weigh_scores(state, scores, job.scale);
        unit.settle(scores);
        // Without this wait's branch, the assembler would move the next wait above the softmax.
        ring.await_filled();
        unit.template await<0>(state.o, scores);
        unit.release(ring.freed(values));
        apply_decay(state.o, decay);
      }
      unit.settle(weights, state.o);
      unit.begin_turn();
      unit.start_values(state.o, weights, memory.stage(values));
      unit.end_turn();
      unit.template await<0>(state.o);
      unit.release(ring.freed(values));
    }
    form.take_result(run, state);
  }
  unit.finish();
}

// The whole of a kernel. The consumers are the first warps.
template <class Source, class Unit, class Form>
__device__ inline void run_sparse_block(const typename Form::Job& job, const std::byte* shared) {
  const typename Unit::Memory memory{ptx::shared_address(shared), job.stages};
  memory.tile_ring().init(1, 1);
  memory.stage_ring().init(Unit::kFillers, Unit::kReaders);
  __syncthreads();
  begin_kernel();
  const int helper = warp_index() - Unit::kWarps;
  if (helper < 0) {
    Unit::take_registers();
    attend_runs<Unit, Form>(job, memory);
  } else {
    Unit::give_registers();
    if (helper == 0) {
      schedule_tiles<Source>(job.queue, memory.tile_ring(), memory.source());
    } else if (helper == 1) {
      typename Unit::Loader loader(memory);
      for_each_scheduled_tile(memory.tile_ring(), [&](int tile) { Form::load(job, tile, loader); });
      loader.finish();
    }
  }
}

}  // namespace lockstep
