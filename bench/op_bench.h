#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/support/results.h"
#include "worker/model/arena.h"

namespace lockstep {

// The GPU if there is one. It is opened once, and never closed.
Backend& backend();

// How many copies of an op's data to rotate through, so that the L2 cache does not hold them.
size_t copies_of(double bytes);

// Tunes as a worker does at start-up, once for all of a shape's token counts.
void prepare(const MatmulWorkload& workload);

// Equal random weights, each in memory of its own.
std::vector<Tensor> equal_weights(Arena& arena, uint64_t key, DType dtype, int rows, int columns,
                                  size_t copies);

// One that fails says why, and the rest still run.
template <class Function, class... Arguments>
auto* add_benchmark(const std::string& name, Function function, Arguments... arguments) {
  const auto run = [=](benchmark::State& state) {
    try {
      function(state, arguments...);
    } catch (const std::runtime_error& error) {
      state.SkipWithError(error.what());
    }
  };
  return benchmark::RegisterBenchmark(name.c_str(), run)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

// Owns the random data of one benchmark, and times its ops. A failure throws.
class OpBench {
 public:
  explicit OpBench(benchmark::State& state) : state_(state), arena_(backend()) {}

  Tensor random(int rows, int columns, DType dtype = backend().traits().activations,
                float spread = 1);
  std::vector<Tensor> weights(DType dtype, int rows, int columns, size_t copies) {
    return equal_weights(arena_, ++key_, dtype, rows, columns, copies);
  }
  Tensor cache_half(DType dtype, int rows, int columns);

  template <class T>
  T* upload(const std::vector<T>& values) {
    T* const copy = must(arena_.array<T>(std::ssize(values)));
    backend().copy(copy, values.data(), std::ssize(values) * sizeof(T));
    must(backend().finish());
    return copy;
  }

  // Replays a recording of `ops`, and reports the mean time of one. `bytes` and `flops` are one's.
  template <class Op>
  void time(const std::vector<Op>& ops, double bytes, double flops) {
    const auto work = [&] {
      for (const Op& op : ops) backend().run(op);
    };
    time_recording(work, std::ssize(ops), bytes, flops);
  }

  // The same for `work` that queues `ops` equal pieces.
  void time_recording(std::function<void()> work, int64_t ops, double bytes, double flops);

 private:
  benchmark::State& state_;
  Arena arena_;
  uint64_t key_ = 0;
};

}  // namespace lockstep
