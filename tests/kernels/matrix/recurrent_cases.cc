#include "tests/kernels/matrix/recurrent_cases.h"

namespace lockstep {
namespace {

using enum ScanKernel;
using enum Pairing;
using enum Decay;

constexpr std::array kApart = {kStrided, kStrided};
constexpr std::array kAskew = {kMisaligned, kMisaligned};
constexpr std::array kEvenAskew = {kMisaligned, kDense};
constexpr std::array kOddAskew = {kStrided, kMisaligned};
constexpr bool kNormed = true;

constexpr int kKernelCases = 5;

// Sizes are head, state, rank, angles and chunk.
const RecurrentCase kCases[] = {
    {grouped(two_heads(32, 64, 2, 16, 12), {1, 4}, 2, 3), kTensorCore, kHalves},
    {two_heads(128, 64, 1, 32, 8), kTensorCore, kNeighbours, kSoftplus, kApart, kNormed},
    {grouped(two_heads(16, 72, 8, 18, 12), {2, 4}, 3, 2), kStreamed, kHalves, kHeavyTail, kAskew},
    {two_heads(128, 64, 8, 16, 16), kStreamed, kHalves, kSoftplus, kOddAskew, kNormed},
    {two_heads(16, 136, 2, 34, 8), kGeneric, kNeighbours, kHeavyTail, kEvenAskew},

    // The published models.
    {two_heads(64, 128, 1, 32, 64), kTensorCore, kNeighbours},
    {two_heads(64, 128, 4, 32, 16), kTensorCore, kHalves},

    {two_heads(48, 72, 1, 18, 12), kTensorCore, kNeighbours, kHeavyTail, kAskew},
    {two_heads(16, 64, 8, 32, 8), kTensorCore, kNeighbours, kSoftplus, kOddAskew, kNormed},
    {two_heads(48, 128, 2, 64, 32), kTensorCore, kHalves, kHeavyTail, kApart, kNormed},
    {two_heads(128, 72, 4, 36, 12), kTensorCore, kHalves, kHeavyTail, kEvenAskew},
    {.shape = grouped(two_heads(16, 64, 1, 15, 24), {0, 5}, 1, 5),
     .kernel = kTensorCore,
     .pairing = kHalves,
     .mimo = true},

    {two_heads(64, 128, 4, 32, 32), kStreamed, kHalves},
    {two_heads(48, 72, 2, 36, 64), kStreamed, kNeighbours, kSoftplus, kEvenAskew},
    {two_heads(32, 64, 4, 16, 64), kStreamed, kHalves, kHeavyTail, kApart, kNormed},
    {two_heads(16, 128, 8, 32, 32), kStreamed, kNeighbours},
    {two_heads(128, 128, 4, 64, 20), kStreamed, kHalves, kHeavyTail, kAskew},
    {two_heads(16, 64, 1, 16, 128), kStreamed, kNeighbours},

    {two_heads(136, 24, 4, 6, 20), kGeneric, kHalves, kSoftplus, kAskew, kNormed},
};

}  // namespace

std::span<const RecurrentCase> recurrent_cases() { return kCases; }
std::span<const RecurrentCase> one_case_per_kernel() { return {kCases, kKernelCases}; }

std::vector<RunOutline> ragged_runs(RecurrentOp op, int chunk) {
  using enum RunOutline::Start;
  if (op == RecurrentOp::kStep) {
    return {{1, kInPlace},   {1, kEmpty}, {0, kEmpty},    {19, kInPlace},
            {0, kElsewhere}, {3, kEmpty}, {2, kElsewhere}};
  }
  return {{2 * chunk + 3, kInPlace, 1},
          {1, kEmpty},
          {chunk, kElsewhere},
          {1, kInPlace},
          {chunk / 2 + 1, kEmpty}};
}

std::vector<DType> recurrent_types(const Backend& backend) {
  const DType own = backend.traits().activations;
  if (own == DType::kF32) return {own};
  return {DType::kF32, own};
}

}  // namespace lockstep
