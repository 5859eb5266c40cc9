#include "bench/expert_bench.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "bench/op_bench.h"

namespace lockstep {
namespace {

struct LayerShape {
  const char* name = nullptr;
  int hidden = 0;
  int width = 0;  // of one expert
  RoutingRule rule;
};

constexpr std::array kShapes{LayerShape{"qwen3", 2048, 768, {.experts = 128, .chosen = 8}},
                             LayerShape{"mixtral", 4096, 14336, {.experts = 8, .chosen = 2}}};
constexpr int kStepTokens = 2048;
constexpr float kEpsilon = 1e-6f;
// A few tokens read a small part of a layer, so it takes many layers to overflow the L2 cache.
constexpr int64_t kRotatedBytes = int64_t{4} << 30;

enum Part : uint8_t { kRoute = 1, kUp = 2, kDown = 4, kCombine = 8, kLayer = 15 };

// As in ds4's files, gate and up in IQ2_XXS come with a down in Q2_K.
constexpr DType down_type(DType dtype) { return dtype == DType::kIQ2_XXS ? DType::kQ2_K : dtype; }

// Copies of one layer's experts.
class ExpertWeights {
 public:
  ExpertWeights(const LayerShape& shape, DType dtype)
      : shape_(shape),
        dtype_(dtype),
        arena_(backend()),
        gates_(make(1, dtype, shape.width, shape.hidden)),
        ups_(make(2, dtype, shape.width, shape.hidden)),
        downs_(make(3, down_type(dtype), shape.hidden, shape.width)) {}

  bool is(const LayerShape& shape, DType dtype) const {
    return &shape == &shape_ && dtype == dtype_;
  }

  // Of one expert.
  int64_t bytes(Part parts) const {
    return (parts & kUp ? 2 * (shape_.width * bytes_of(dtype_, shape_.hidden)) : 0) +
           (parts & kDown ? shape_.hidden * bytes_of(down_type(dtype_), shape_.width) : 0);
  }

  ExpertMatrix gate(size_t layer) const { return pick(gates_, layer); }
  ExpertMatrix up(size_t layer) const { return pick(ups_, layer); }
  ExpertMatrix down(size_t layer) const { return pick(downs_, layer); }

 private:
  std::vector<Tensor> make(uint64_t key, DType dtype, int outputs, int inputs) {
    LS_CHECK(outputs % backend().traits().block_tile.rows == 0);
    const int experts = shape_.rule.experts;
    const int64_t copies = std::max<int64_t>(kRotatedBytes / (bytes(kLayer) * experts), 1);
    return equal_weights(arena_, key, dtype, experts * outputs, inputs, copies);
  }

  ExpertMatrix pick(const std::vector<Tensor>& copies, size_t layer) const {
    const Tensor& weight = copies[layer % copies.size()];
    const int outputs = weight.rows / shape_.rule.experts;
    return {weight, outputs, outputs};
  }

  const LayerShape& shape_;
  DType dtype_;
  Arena arena_;
  std::vector<Tensor> gates_;
  std::vector<Tensor> ups_;
  std::vector<Tensor> downs_;
};

// The weights that were last used: making them takes longer than timing them.
using WeightCache = std::optional<ExpertWeights>;

// With tokens and a router of its own, so each chooses other experts.
struct LayerOps {
  RouteTokens route;
  ExpertsUp up;
  ExpertsDown down;
  CombineNorm combine;

  void run(Part parts) const {
    if (parts & kRoute) backend().run(route);
    if (parts & kUp) backend().run(up);
    if (parts & kDown) backend().run(down);
    if (parts & kCombine) backend().run(combine);
  }
};

MatmulShape router_of(const LayerShape& shape) {
  return {shape.rule.experts, shape.hidden, DType::kF32, backend().weight_type(DType::kBF16),
          MatmulRole::kRouter};
}

// All but the experts' weights.
LayerOps make_ops(OpBench& bench, const LayerShape& shape, int tokens, ExpertLoad* loads) {
  const RoutingRule& rule = shape.rule;
  const int count = tokens * rule.chosen;
  const ExpertChoices choices{bench.upload(std::vector<ExpertChoice>(count)), tokens, rule.chosen,
                              rule.chosen};
  const std::vector<int32_t> order(expert_order_words(count, rule.experts));
  const ExpertBatch batch{choices, {0, rule.experts}, rule.experts, bench.upload(order)};

  const auto rows = [&](int rows_wanted) { return bench.random(rows_wanted, shape.hidden); };
  const Tensor residual = rows(tokens);
  const Tensor normed = rows(tokens);
  const Tensor outputs = rows(count);
  const Tensor combined = rows(tokens);
  const Tensor inner = bench.random(count, shape.width);
  const Tensor logits = bench.random(tokens, rule.experts, DType::kF32);
  const Tensor router = bench.random(rule.experts, shape.hidden, router_of(shape).weight, 0.04f);
  const float* const ones = bench.upload(std::vector<float>(shape.hidden, 1));
  return {.route = {.norm = {rows(tokens), residual, ones, kEpsilon, normed},
                    .router =
                        {.x = normed, .weight = router, .out = logits, .role = MatmulRole::kRouter},
                    .choose = {.rule = rule, .logits = logits, .out = choices},
                    .group = {batch, loads}},
          .up = {.batch = batch, .x = normed, .out = inner, .scratch = rows(count)},
          .down = {.batch = batch, .x = inner, .out = outputs},
          .combine = {.combine = {.choices = choices, .outputs = outputs, .out = combined},
                      .norm = {combined, residual, ones, kEpsilon, combined}}};
}

int64_t total_reads(const ExpertLoad* loads, int experts) {
  std::vector<ExpertLoad> copy(experts);
  backend().copy(copy.data(), loads, experts * int64_t{sizeof(ExpertLoad)});
  must(backend().finish());
  int64_t reads = 0;
  for (const ExpertLoad& load : copy) reads += load.reads;
  return reads;
}

// Bytes and FLOPs are those of the chosen experts' matrices alone.
void experts(benchmark::State& state, const LayerShape* shape, DType dtype, Part parts,
             const std::shared_ptr<WeightCache>& cache) {
  prepare({router_of(*shape), kStepTokens});
  const int tokens = static_cast<int>(state.range(0));
  const int matrices = (parts & kUp ? 2 : 0) + (parts & kDown ? 1 : 0);
  WeightCache& weights = *cache;
  if (!weights || !weights->is(*shape, dtype)) weights.emplace(*shape, dtype);

  OpBench bench(state);
  ExpertLoad* const loads = bench.upload(std::vector<ExpertLoad>(shape->rule.experts));
  std::vector<LayerOps> layers(tokens <= 8 ? 24 : 6);
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i] = make_ops(bench, *shape, tokens, loads);
    layers[i].up.gate = weights->gate(i);
    layers[i].up.up = weights->up(i);
    layers[i].down.down = weights->down(i);
    layers[i].run(kLayer);
  }
  const double read = static_cast<double>(total_reads(loads, shape->rule.experts)) /
                      static_cast<double>(layers.size());
  const auto work = [&] {
    for (const LayerOps& layer : layers) layer.run(parts);
  };
  bench.time_recording(work, std::ssize(layers), read * static_cast<double>(weights->bytes(parts)),
                       2.0 * matrices * tokens * shape->rule.chosen * shape->width * shape->hidden);
  state.counters["experts"] = read;
}

constexpr std::array kWideRouters{
    LayerShape{"deepseek-v4", 4096, 2048, {256, 6, Scoring::kSqrtSoftplus}},
    LayerShape{"minimax-m3", 6144, 3072, {128, 4, Scoring::kSigmoid}},
    LayerShape{"glm-5", 6144, 2048, {256, 8, Scoring::kSigmoid}}};

// RouteTokens with a bias, whole or as its four parts.
void wide_router(benchmark::State& state, const LayerShape* shape, bool fused) {
  prepare({router_of(*shape), kStepTokens});
  OpBench bench(state);
  const int experts = shape->rule.experts;
  const double bytes = 2.0 * experts * shape->hidden;
  std::vector<RouteTokens> ops(copies_of(bytes));
  for (RouteTokens& op : ops) {
    op = make_ops(bench, *shape, static_cast<int>(state.range(0)), nullptr).route;
    op.choose.bias = bench.random(1, experts, DType::kF32, 0.01f).row<float>(0);
  }
  if (fused) return bench.time(ops, bytes, 0);
  const auto parts = [&] {
    for (const RouteTokens& op : ops) {
      backend().run(op.norm);
      backend().run(op.router);
      backend().run(op.choose);
      backend().run(op.group);
    }
  };
  bench.time_recording(parts, std::ssize(ops), bytes, 0);
}

}  // namespace

void add_expert_benchmarks() {
  for (const LayerShape& shape : kWideRouters) {
    for (const bool fused : {true, false}) {
      const auto name = fmt::format("routers/{}/{}", shape.name, fused ? "fused" : "parts");
      add_benchmark(name, wide_router, &shape, fused)->Arg(1)->Arg(16);
    }
  }
  const auto cache = std::make_shared<WeightCache>();
  for (const LayerShape& shape : kShapes) {
    const auto add = [&](const std::string& name, DType dtype, Part parts) {
      auto* const family = add_benchmark(fmt::format("experts/{}/{}", shape.name, name), experts,
                                         &shape, dtype, parts, cache);
      for (const int tokens : {1, 8, 64, 256, kStepTokens}) family->Arg(tokens);
    };
    add("route", DType::kBF16, kRoute);
    add("combine", DType::kBF16, kCombine);
    for (const DType dtype : {DType::kBF16, DType::kQ8_0, DType::kQ4_K, DType::kFP8}) {
      for (const auto& [name, parts] : {std::pair("up", kUp), {"down", kDown}, {"layer", kLayer}}) {
        add(fmt::format("{}/{}", name_of(dtype), name), dtype, parts);
      }
    }
  }
  const LayerShape& flash = kWideRouters[0];
  for (const DType dtype : {DType::kIQ2_XXS, DType::kMXFP4}) {
    for (const auto& [name, parts] : {std::pair("up", kUp), {"down", kDown}, {"layer", kLayer}}) {
      auto* const family =
          add_benchmark(fmt::format("experts/{}/{}/{}", flash.name,
                                    name_of(parts == kDown ? down_type(dtype) : dtype), name),
                        experts, &flash, dtype, parts, cache);
      for (const int tokens : {1, 16, 256, 4096}) family->Arg(tokens);
    }
  }
}

}  // namespace lockstep
