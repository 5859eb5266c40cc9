#include "bench/op_bench.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <random>

#include "worker/engine/open_device.h"
#include "worker/model/weight_source.h"

namespace lockstep {
namespace {

constexpr double kRotatedBytes = 512 << 20;
constexpr double kTimedSeconds = 0.04;

double seconds_for(const std::function<void()>& replay, int replays) {
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < replays; ++i) replay();
  must(backend().finish());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace

Backend& backend() {
  static Backend* const opened = must(open_device("auto")).release();
  return *opened;
}

size_t copies_of(double bytes) {
  return std::clamp<size_t>(static_cast<size_t>(kRotatedBytes / bytes), 2, 32);
}

void prepare(const MatmulWorkload& workload) {
  static std::optional<MatmulShape> prepared;
  if (prepared != workload.shape) must(backend().prepare({&workload, 1}, KernelPolicy{}));
  prepared = workload.shape;
}

std::vector<Tensor> equal_weights(Arena& arena, uint64_t key, DType dtype, int rows, int columns,
                                  size_t copies) {
  const int64_t before = arena.bytes();
  std::vector<Tensor> all{must(arena.weight(dtype, rows, columns))};
  const int64_t bytes = arena.bytes() - before;
  const auto source = dummy_weights(backend());
  const DummyRange preserving{.spread = std::sqrt(3.0f / static_cast<float>(columns))};
  must(source->read({std::to_string(key), {rows, columns}, dtype}, preserving, {}, all[0],
                    {0, rows}));
  must(source->finish());
  while (all.size() < copies) {
    all.push_back(must(arena.weight(dtype, rows, columns)));
    backend().copy(all.back().data, all[0].data, bytes);
  }
  return all;
}

Tensor OpBench::random(int rows, int columns, DType dtype, float spread) {
  const Tensor tensor = must(arena_.dense(dtype, rows, columns));
  backend().run(FillDummy{.out = tensor, .key = ++key_, .spread = spread});
  return tensor;
}

// A run of e4m3 codes is made on the host, and doubled on the device until it fills the half.
Tensor OpBench::cache_half(DType dtype, int rows, int columns) {
  if (dtype != DType::kE4M3) return random(rows, columns, dtype);
  const Tensor half = must(arena_.dense(dtype, rows, columns));
  const int64_t bytes = int64_t{rows} * columns;
  std::vector<uint8_t> codes(std::min<int64_t>(bytes, 1 << 14));
  std::mt19937_64 generator(++key_);
  std::uniform_real_distribution<float> value(-1, 1);
  for (uint8_t& code : codes) code = float_to_e4m3(value(generator));
  backend().copy(half.data, codes.data(), std::ssize(codes));
  for (int64_t filled = std::ssize(codes); filled < bytes; filled *= 2) {
    backend().copy(half.data + filled, half.data, std::min(filled, bytes - filled));
  }
  must(backend().finish());
  return half;
}

// The library would choose a count by running the whole benchmark again, set-up and all.
void OpBench::time_recording(std::function<void()> work, int64_t ops, double bytes, double flops) {
  must(backend().finish());
  const auto replay = must(backend().record(std::move(work)));
  seconds_for(replay, 1);
  const auto replays = static_cast<int>(std::ceil(kTimedSeconds / seconds_for(replay, 1)));
  while (state_.KeepRunning()) {
    state_.SetIterationTime(seconds_for(replay, replays) / static_cast<double>(replays * ops));
  }
  state_.counters["bytes"] = {bytes, benchmark::Counter::kIsIterationInvariantRate};
  state_.counters["flops"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
}

}  // namespace lockstep
