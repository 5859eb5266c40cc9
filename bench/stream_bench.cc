#include "bench/stream_bench.h"

#include "bench/op_bench.h"
#include "kernels/stream_ops.h"

namespace lockstep {
namespace {

constexpr StreamShape kShape{.streams = 4, .hidden = 4096, .iterations = 20};

// As in a model, each op has weights of its own and takes the output of the one before. Its bytes
// are the least that it must move: the weights, x, the output, and the streams once each way.
void mix(benchmark::State& state) {
  must(backend().supports_streams(kShape));
  OpBench bench(state);
  const int tokens = static_cast<int>(state.range(0));
  const int width = kShape.streams * kShape.hidden;
  const auto floats = [&](int rows, int columns, float spread) {
    return bench.random(rows, columns, DType::kF32, spread).row<float>(0);
  };
  const Tensor halves[] = {bench.random(tokens, kShape.hidden),
                           bench.random(tokens, kShape.hidden)};
  OpScratch scratch{.bytes = backend().traits().attention_partial_bytes};
  if (scratch.bytes > 0) scratch.data = bench.upload(std::vector<std::byte>(scratch.bytes));
  std::vector<MixStreams> ops(tokens <= 256 ? 86 : 8,
                              {.shape = kShape,
                               .streams = bench.random(tokens, width),
                               .mixes = bench.random(tokens, kShape.mixes(), DType::kF32),
                               .epsilon = 1e-6f,
                               .norm_epsilon = 1e-6f,
                               .scratch = scratch});
  for (size_t i = 0; i < ops.size(); ++i) {
    ops[i].x = halves[i % 2];
    ops[i].out = halves[1 - i % 2];
    // With these biases `pre` and `post` are small, so the streams stay finite over many replays.
    ops[i].weights = {floats(kShape.mixes(), width, 0.01f),
                      bench.upload(std::vector<float>(kShape.mixes(), -8)), floats(1, 3, 1)};
  }
  const double values = 2.0 * tokens * (width + kShape.hidden);
  bench.time(ops, values * size_of(backend().traits().activations) + 4.0 * kShape.mixes() * width,
             2.0 * tokens * kShape.mixes() * width);
}

}  // namespace

void add_stream_benchmarks() {
  auto* const family = add_benchmark("streams/mix", mix);
  for (const int tokens : {1, 16, 256, 4096}) family->Arg(tokens);
}

}  // namespace lockstep
