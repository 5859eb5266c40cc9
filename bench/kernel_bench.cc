// Times single ops on random data, on the GPU if there is one. Dense ops have Llama-3.1-8B's
// shapes. Choose among them with --benchmark_filter, such as 'matmul/q4_k/.*/(1|64)/',
// '^attention/decode', '^experts/qwen3/q8_0' or '^latent/glm-5/select'.

#include <benchmark/benchmark.h>

#include <numeric>

#include "bench/block_sparse_bench.h"
#include "bench/expert_bench.h"
#include "bench/latent_bench.h"
#include "bench/op_bench.h"
#include "bench/pooled_bench.h"
#include "bench/recurrent_bench.h"
#include "bench/stream_bench.h"

namespace lockstep {
namespace {

constexpr AttentionShape kHeads{.heads = 32, .kv_heads = 8, .head_dim = 128};
constexpr int kVocab = 128256;
constexpr int kStepTokens = 2048;
constexpr int kLogitRows = 512;

template <class Op, class Wrap>
std::vector<Op> wrapped(const std::vector<Matmul>& products, Wrap wrap) {
  std::vector<Op> ops(products.size());
  std::ranges::transform(products, ops.begin(), wrap);
  return ops;
}

void matmul(benchmark::State& state, const MatmulWorkload& workload) {
  prepare(workload);
  const MatmulShape& shape = workload.shape;
  const int tokens = static_cast<int>(state.range(0));
  const int outputs = shape.outputs + shape.paired_outputs;
  const double flops = 2.0 * tokens * outputs * shape.inputs;
  const auto bytes =
      static_cast<double>(shape.outputs * bytes_of(shape.weight, shape.inputs) +
                          shape.paired_outputs * bytes_of(shape.paired_weight, shape.inputs));

  OpBench bench(state);
  std::vector<Matmul> ops(copies_of(bytes), {.x = bench.random(tokens, shape.groups * shape.inputs),
                                             .out = bench.random(tokens, outputs, shape.out),
                                             .role = shape.role,
                                             .groups = shape.groups});
  const auto weights = bench.weights(shape.weight, shape.outputs, shape.inputs, ops.size());
  for (size_t i = 0; i < ops.size(); ++i) ops[i].weight = weights[i];
  if (shape.paired_outputs > 0) {
    const auto paired =
        bench.weights(shape.paired_weight, shape.paired_outputs, shape.inputs, ops.size());
    for (size_t i = 0; i < ops.size(); ++i) ops[i].paired = paired[i];
  }

  if (shape.epilogue == Epilogue::kSwiGlu) {
    const Tensor out = bench.random(tokens, outputs / 2);
    const auto gated = [&](const Matmul& op) { return GatedMatmul{op, out}; };
    bench.time(wrapped<GatedMatmul>(ops, gated), bytes, flops);
  } else if (shape.epilogue == Epilogue::kNominate) {
    const Tensor out = bench.random(tokens, 2, DType::kF32);
    const auto nominating = [&](const Matmul& op) { return NominatingMatmul{op, 0, out}; };
    bench.time(wrapped<NominatingMatmul>(ops, nominating), bytes, flops);
  } else {
    bench.time(ops, bytes, flops);
  }
}

void attention(benchmark::State& state, DType cache, int sequences, int tokens, int context) {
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

  OpBench bench(state);
  const int width = kHeads.heads * kHeads.head_dim;
  const int rows = static_cast<int>(pages.size()) * kHeads.kv_heads * kPageTokens;
  const double bytes = 2.0 * rows * kHeads.head_dim * size_of(cache);
  std::vector<Attention> ops(copies_of(bytes),
                             {.shape = kHeads,
                              .q = bench.random(sequences * tokens, width),
                              .plan = bench.upload(plan.words),
                              .launch = plan.launch,
                              .partials = bench.upload(std::vector<float>(slots * slot_floats + 1)),
                              .out = bench.random(sequences * tokens, width)});
  for (Attention& op : ops) {
    op.cache = {bench.cache_half(cache, rows, kHeads.head_dim),
                bench.cache_half(cache, rows, kHeads.head_dim)};
  }
  bench.time(ops, bytes, 4.0 * sequences * tokens * (context - tokens / 2.0) * width);
}

void sample(benchmark::State& state, Draw draw) {
  const int rows = static_cast<int>(state.range(0));
  OpBench bench(state);
  std::vector<Sample> ops;
  for (draw.position = 0; draw.position < 16; ++draw.position) {
    ops.push_back({.logits = bench.random(rows, kVocab, DType::kF32, 8),
                   .draws = bench.upload(std::vector(rows, draw)),
                   .ids = bench.upload(std::vector<TokenId>(rows)),
                   .scores = bench.upload(std::vector<DrawScores>(rows))});
  }
  bench.time(ops, 4.0 * rows * kVocab, 0);
}

void add_matmuls(DType weight) {
  using enum MatmulRole;
  const DType out = backend().traits().activations;
  std::vector<std::pair<const char*, MatmulShape>> shapes{
      {"qkv", {6144, 4096, out, weight, kQkv}},
      {"output", {4096, 4096, out, weight, kAttentionOutput}},
      {"gate_up", {28672, 4096, out, weight, kGateUp}},
      {"gated", {28672, 4096, out, weight, kGateUp, Epilogue::kSwiGlu}},
      {"down", {4096, 14336, out, weight, kDown}},
      {"shard", {512, 14336, out, weight, kDown}},
      {"groups", {8192, 4096, out, weight, kAttentionOutput, Epilogue::kStore, 0, {}, 8}},
      {"router", {16, 32768, DType::kF32, weight, kRouter}},
      {"head", {kVocab, 4096, DType::kF32, weight, kHead}},
      {"nominating", {kVocab, 4096, DType::kF32, weight, kHead, Epilogue::kNominate}}};
  if (weight == DType::kQ4_K) {  // as in half the layers of Q4_K_M
    shapes.push_back(
        {"qk_with_q6_k_v", {5120, 4096, out, weight, kQkv, Epilogue::kStore, 1024, DType::kQ6_K}});
  }
  for (const auto& [name, shape] : shapes) {
    const MatmulWorkload workload{shape, shape.role == kHead ? kLogitRows : kStepTokens};
    auto* const family =
        add_benchmark(fmt::format("matmul/{}/{}", name_of(weight), name), matmul, workload);
    for (const int tokens : {1, 8, 16, 32, 64, 128, 512, kStepTokens}) {
      if (tokens <= workload.max_tokens) family->Arg(tokens);
    }
  }
}

void add_attention(const char* name, DType cache) {
  for (const auto& [sequences, context] :
       {std::pair(1, 512), {1, 32768}, {64, 512}, {64, 4096}, {512, 1500}}) {
    add_benchmark(fmt::format("{}/decode/{}x{}", name, sequences, context), attention, cache,
                  sequences, 1, context);
  }
  for (const int tokens : {2048, 8192}) {
    add_benchmark(fmt::format("{}/prefill/{}", name, tokens), attention, cache, 1, tokens, tokens);
  }
}

void register_benchmarks() {
  for (const DType weight : {DType::kBF16, DType::kQ8_0, DType::kQ4_K, DType::kQ6_K, DType::kFP8}) {
    add_matmuls(weight);
  }
  add_attention("attention", backend().traits().activations);
  add_attention("attention_fp8", DType::kE4M3);
  for (auto* const rule :
       {add_benchmark("sample/greedy", sample, Draw{.sampling = {.temperature = 0}}),
        add_benchmark("sample/temperature", sample, Draw{}),
        add_benchmark("sample/top_k_top_p", sample, Draw{.sampling = {.top_k = 50, .top_p = 0.9f}}),
        add_benchmark("sample/logprobs", sample,
                      Draw{.sampling = {.temperature = 0}, .logprobs = 5})}) {
    rule->Arg(1)->Arg(64);
  }
  add_block_sparse_benchmarks();
  add_expert_benchmarks();
  add_latent_benchmarks();
  add_pooled_benchmarks();
  add_recurrent_benchmarks();
  add_stream_benchmarks();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("device", lockstep::backend().device().name);
  lockstep::register_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();  // some hold device memory
  return 0;
}
