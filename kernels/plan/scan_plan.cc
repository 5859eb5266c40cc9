#include "kernels/plan/scan_plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/check.h"
#include "kernels/plan/scan_tiling.h"

namespace lockstep {
namespace {

// Each run may end in a short chunk, which takes as much scratch as a whole one. Past so many runs,
// which then fill the card by themselves, an op may need several passes.
constexpr int kRunsInOnePass = 16;

int most_chunks(const RecurrentShape& shape, int tokens, int runs) {
  const int started = std::min(tokens, runs);
  return started + (tokens - started) / shape.chunk;
}

}  // namespace

Status check_recurrent_shape(const RecurrentShape& shape) {
  if (shape.rank > kMaxScanRank || !std::has_single_bit(static_cast<unsigned>(shape.rank))) {
    return invalid("mimo_rank is {}; the CUDA kernels take 1, 2, 4 or 8", shape.rank);
  }
  for (const auto& [name, size] :
       {std::pair{"headdim", shape.head_dim}, std::pair{"d_state", shape.state}}) {
    if (size <= 0 || size % 8 != 0 || size > kMaxScanWidth) {
      return invalid("{} is {}; the CUDA kernels take multiples of 8, up to {}", name, size,
                     kMaxScanWidth);
    }
  }
  if (shape.chunk <= 0 || shape.chunk > kMaxScanChunk) {
    return invalid("chunk_size is {}; the CUDA kernels take 1 to {}", shape.chunk, kMaxScanChunk);
  }
  return {};
}

ScanPath plan_scan(const RecurrentShape& shape, DType type) {
  LS_CHECK(check_recurrent_shape(shape).has_value());
  // Operands rounded to bf16 would miss float32's tolerance.
  if (type != DType::kBF16 || std::max(shape.head_dim, shape.state) > kScanTileWidth) return {};
  const ScanKernel kernel =
      shape.chunk * shape.rank <= kScanTileRows ? ScanKernel::kTensorCore : ScanKernel::kStreamed;
  return {kernel, kernel};
}

std::vector<ScanPath> selectable_scan_paths() {
  return {{ScanKernel::kGeneric, ScanKernel::kGeneric},
          {ScanKernel::kTensorCore, ScanKernel::kTensorCore},
          {ScanKernel::kStreamed, ScanKernel::kStreamed}};
}

ScanScratchLayout lay_out_scan(const RecurrentShape& shape, ScanPath path, int chunks, int heads) {
  const PaddedScanShape padded(shape);
  const int operand_bytes = path.scan == ScanKernel::kGeneric ? 4 : 2;
  const int64_t tokens = int64_t{chunks} * shape.chunk;
  const int64_t head_chunks = int64_t{chunks} * heads;
  int64_t end = 0;
  const auto take = [&](int64_t bytes) { return std::exchange(end, end + round_up(bytes, 256)); };
  return {.places = take(int64_t{chunks} * 16),
          .mixing = take(tokens * shape.groups * 2 * shape.rank * padded.state * operand_bytes),
          .rates = take(tokens * padded.angles * 4),
          .weights = take(int64_t{heads} * shape.rank * padded.weight_floats() * 4),
          .gates = take(tokens * heads * 16),
          .turns = take(tokens * heads * padded.angles * 4),
          .start_angles = take(head_chunks * padded.angles * 4),
          .links = take(head_chunks * shape.rank * padded.link_floats() * 4),
          .states = take(head_chunks * padded.head_dim * padded.state * operand_bytes),
          .bytes = end};
}

int scan_heads_at_once(const RecurrentShape& shape, ScanPath path, int chunks,
                       int64_t scratch_bytes) {
  for (int passes = 1; passes <= shape.heads; ++passes) {
    const int heads = ceil_div(shape.heads, passes);
    if (lay_out_scan(shape, path, chunks, heads).bytes <= scratch_bytes) return heads;
  }
  return 0;
}

int64_t scan_scratch_bytes_of(const RecurrentShape& shape, int tokens, int runs) {
  const auto bytes = [&](DType type, int most_runs, int heads) {
    return lay_out_scan(shape, plan_scan(shape, type), most_chunks(shape, tokens, most_runs), heads)
        .bytes;
  };
  return std::max(bytes(DType::kF32, runs, 1),
                  bytes(DType::kBF16, std::min(runs, kRunsInOnePass), shape.heads));
}

std::string name_of(ScanKernel kernel) {
  if (kernel == ScanKernel::kGeneric) return "generic";
  return kernel == ScanKernel::kTensorCore ? "tensor-core" : "streamed";
}

std::string name_of(const ScanPath& path) { return name_of(path.state) + "+" + name_of(path.scan); }

}  // namespace lockstep
