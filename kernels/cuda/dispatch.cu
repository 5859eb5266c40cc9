#include <cub/block/block_scan.cuh>

#include "kernels/cuda/dispatch_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/dispatch_rule.h"

namespace lockstep {
namespace {

constexpr int kScanThreads = 512;
constexpr int kThreads = 128;
static_assert(kThreads >= kMaxDispatchRanks && kThreads >= kMaxChosenExperts);

template <class Word>
__device__ void copy_words(const RowCopy& row) {
  Word* __restrict__ const target = reinterpret_cast<Word*>(row.target);
  const Word* __restrict__ const source = reinterpret_cast<const Word*>(row.source);
  const int count = static_cast<int>(row.bytes / sizeof(Word));
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kThreads) target[i] = __ldcg(source + i);
}

// By the whole block.
__device__ void copy(const RowCopy& row) {
  const uint64_t bits =
      reinterpret_cast<uintptr_t>(row.target) | reinterpret_cast<uintptr_t>(row.source) | row.bytes;
  if (bits % sizeof(uint4) == 0) {
    copy_words<uint4>(row);
  } else {
    copy_words<uint16_t>(row);
  }
}

// A block for each set.
__global__ void __launch_bounds__(kScanThreads)
    count_records(const __grid_constant__ Dispatch dispatch) {
  // One sum counts both: records in the upper half of a word, and outputs in the lower.
  static_assert(kScanThreads * kMaxChosenExperts < 1 << 16);
  const auto advance = [](Traffic from, int sum) {
    return Traffic{from.records + (sum >> 16), from.outputs + (sum & 0xffff)};
  };
  using Scan = cub::BlockScan<int, kScanThreads>;
  __shared__ Scan::TempStorage storage;
  begin_kernel();

  const ExpertChoices& choices = dispatch.choices;
  const int set = blockIdx.x;
  Traffic total;
  for (int first = 0; first < choices.tokens; first += kScanThreads) {
    const int token = first + threadIdx.x;
    const int outputs = token < choices.tokens
                            ? choices_among(choices.of(token), choices.chosen, dispatch.sets[set])
                            : 0;
    int before = 0;
    int all = 0;
    Scan(storage).ExclusiveSum(outputs > 0 ? (1 << 16) + outputs : 0, before, all);
    if (outputs > 0) place_token(dispatch, set, token, advance(total, before));
    total = advance(total, all);
    __syncthreads();
  }
  if (threadIdx.x == 0) dispatch.sizes[set] = total;
}

// A block for each choice.
__global__ void __launch_bounds__(kThreads) pack_records(const __grid_constant__ PackRecords op) {
  begin_kernel();
  const ExpertChoices& choices = op.dispatch.choices;
  const int index = blockIdx.x;
  const int thread = threadIdx.x;
  if (index == 0 && thread < op.messages.count()) seal_message(op, thread);
  const Posting posting = posting_of(op, index);
  if (thread == 0) op.rows[index] = posting.row;
  if (posting.record < 0) return;
  const int token = index / choices.chosen;
  if (thread == 0) op.out.header(posting.record) = posting.header;
  if (thread < choices.chosen) {
    op.out.choices().of(posting.record)[thread] = choices.of(token)[thread];
  }
  copy(row_copy(op.out.x(), posting.record, op.x, token));
}

__global__ void __launch_bounds__(kThreads) admit_records(const __grid_constant__ AdmitRecords op) {
  begin_kernel();
  const int record = blockIdx.x * kThreads + threadIdx.x;
  if (record < op.records.count) admit_record(op, record);
}

// A block for each choice.
__global__ void __launch_bounds__(kThreads) pack_outputs(const __grid_constant__ PackOutputs op) {
  begin_kernel();
  const int row = reply_row(op, blockIdx.x);
  if (row >= 0) copy(row_copy(op.out, row, op.outputs, blockIdx.x));
}

__global__ void __launch_bounds__(kThreads) join_slices(const __grid_constant__ JoinSlices op) {
  begin_kernel();
  copy(slice_copy(op, blockIdx.x, blockIdx.y));
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const CountRecords& op) {
  return launch(queue, count_records, {dim3(op.dispatch.sets.count()), kScanThreads}, op.dispatch);
}

cudaError_t enqueue(const Queue& queue, const PackRecords& op) {
  return launch(queue, pack_records, {dim3(op.dispatch.choices.count()), kThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const AdmitRecords& op) {
  return launch(queue, admit_records, {dim3(ceil_div(op.records.count, kThreads)), kThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const PackOutputs& op) {
  return launch(queue, pack_outputs, {dim3(op.outputs.rows), kThreads}, op);
}

cudaError_t enqueue(const Queue& queue, const JoinSlices& op) {
  return launch(queue, join_slices, {dim3(op.out.rows, sharers_of(op)), kThreads}, op);
}

}  // namespace lockstep
