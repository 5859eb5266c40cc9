// Times single ops at Llama-3.1-8B's shapes, on random data, on the GPU if there is one. Each
// benchmark replays a recording that rotates through more memory than the L2 cache holds.

#include <benchmark/benchmark.h>

#include <numeric>
#include <stdexcept>

#include "worker/engine/open_device.h"
#include "worker/model/arena.h"

namespace lockstep {
namespace {

constexpr AttentionShape kHeads{.heads = 32, .kv_heads = 8, .head_dim = 128};
constexpr int kVocab = 128256;
constexpr int kStepTokens = 2048;
constexpr int64_t kRotatedBytes = 1 << 30;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

Backend& backend() {
  static Backend* const opened = must(open_device("auto")).release();
  return *opened;
}

class Bench {
 public:
  explicit Bench(benchmark::State& state) : state_(state), arena_(backend()) {}

  Tensor random(int rows, int columns, DType dtype = backend().traits().activations,
                float spread = 1) {
    const Tensor tensor = must(arena_.dense(dtype, rows, columns));
    backend().run(FillDummy{.out = tensor, .key = ++key_, .spread = spread});
    return tensor;
  }

  template <class T>
  T* upload(const std::vector<T>& values) {
    T* const copy = must(arena_.array<T>(std::ssize(values)));
    backend().copy(copy, values.data(), std::ssize(values) * sizeof(T));
    must(backend().finish());
    return copy;
  }

  // `bytes` and `flops` are those of one op.
  template <class Op>
  void time(const std::vector<Op>& ops, double bytes, double flops) {
    must(backend().finish());
    const auto replay = must(backend().record([&] {
      for (const Op& op : ops) backend().run(op);
    }));
    constexpr int kReplays = 8;  // between waits, which would otherwise be a part of the time
    while (state_.KeepRunningBatch(kReplays * std::ssize(ops))) {
      for (int i = 0; i < kReplays; ++i) replay();
      must(backend().finish());
    }
    state_.counters["bytes"] = {bytes, benchmark::Counter::kIsIterationInvariantRate};
    state_.counters["flops"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
  }

 private:
  benchmark::State& state_;
  Arena arena_;
  uint64_t key_ = 0;
};

int64_t copies_of(double bytes) {
  return std::clamp<int64_t>(static_cast<int64_t>(kRotatedBytes / bytes), 2, 32);
}

void matmul(benchmark::State& state, int outputs, int inputs) {
  const int tokens = static_cast<int>(state.range(0));
  const MatmulShape shape{outputs, inputs, backend().traits().activations};
  must(backend().prepare({&shape, 1}, kStepTokens));
  Bench bench(state);
  const double bytes = 2.0 * outputs * inputs;
  std::vector<Matmul> ops(
      copies_of(bytes), {.x = bench.random(tokens, inputs), .out = bench.random(tokens, outputs)});
  for (Matmul& op : ops) op.weight = bench.random(outputs, inputs, DType::kBF16);
  bench.time(ops, bytes, bytes * tokens);
}

void attention(benchmark::State& state, int sequences, int tokens, int context) {
  const int pages_each = ceil_div(context, kPageTokens);
  std::vector<PageId> pages(static_cast<size_t>(sequences) * pages_each);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<AttentionSequence> batch;
  for (int i = 0; i < sequences; ++i) {
    batch.push_back({i * tokens, tokens, context - tokens, 0,
                     std::span(pages).subspan(static_cast<size_t>(i) * pages_each, pages_each)});
  }
  const BackendTraits traits = backend().traits();
  const int64_t slot_floats = partial_floats(kHeads);
  const int slots = static_cast<int>(traits.attention_partial_bytes / 4 / slot_floats);
  const AttentionPlan plan = plan_attention(kHeads, batch, slots);

  Bench bench(state);
  const int width = kHeads.heads * kHeads.head_dim;
  const int rows = static_cast<int>(pages.size()) * kHeads.kv_heads * kPageTokens;
  const double bytes = 2.0 * rows * kHeads.head_dim * size_of(traits.activations);
  std::vector<Attention> ops(copies_of(bytes),
                             {.shape = kHeads,
                              .q = bench.random(sequences * tokens, width),
                              .plan = bench.upload(plan.words),
                              .launch = plan.launch,
                              .partials = bench.upload(std::vector<float>(slots * slot_floats + 1)),
                              .out = bench.random(sequences * tokens, width)});
  for (Attention& op : ops) {
    op.cache = {bench.random(rows, kHeads.head_dim), bench.random(rows, kHeads.head_dim)};
  }
  bench.time(ops, bytes, 4.0 * sequences * tokens * (context - tokens / 2.0) * width);
}

void sample(benchmark::State& state, Draw draw) {
  const int rows = static_cast<int>(state.range(0));
  Bench bench(state);
  std::vector<Sample> ops;
  for (draw.position = 0; draw.position < 16; ++draw.position) {
    ops.push_back({.logits = bench.random(rows, kVocab, DType::kF32, 8),
                   .draws = bench.upload(std::vector(rows, draw)),
                   .ids = bench.upload(std::vector<TokenId>(rows)),
                   .scores = bench.upload(std::vector<DrawScores>(rows))});
  }
  bench.time(ops, 4.0 * rows * kVocab, 0);
}

void register_benchmarks() {
  const auto add = [](const char* name, auto... arguments) {
    return benchmark::RegisterBenchmark(name, arguments...)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  for (auto* const shape :
       {add("matmul/qkv", matmul, 6144, 4096), add("matmul/output", matmul, 4096, 4096),
        add("matmul/gate_up", matmul, 28672, 4096), add("matmul/down", matmul, 4096, 14336)}) {
    shape->ArgsProduct({{1, 8, 16, 32, 33, 64, 256, kStepTokens}});
  }
  add("attention/decode/1x512", attention, 1, 1, 512);
  add("attention/decode/1x32768", attention, 1, 1, 32768);
  add("attention/decode/64x512", attention, 64, 1, 512);
  add("attention/decode/64x4096", attention, 64, 1, 4096);
  add("attention/prefill/2048", attention, 1, 2048, 2048);
  add("attention/prefill/8192", attention, 1, 8192, 8192);
  for (auto* const rule :
       {add("sample/greedy", sample, Draw{.sampling = {.temperature = 0}}),
        add("sample/temperature", sample, Draw{}),
        add("sample/top_k_top_p", sample, Draw{.sampling = {.top_k = 50, .top_p = 0.9f}}),
        add("sample/logprobs", sample, Draw{.sampling = {.temperature = 0}, .logprobs = 5})}) {
    rule->Arg(1)->Arg(64);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("device", lockstep::backend().device().name);
  lockstep::register_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
