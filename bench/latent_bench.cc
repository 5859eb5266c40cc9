#include "bench/latent_bench.h"

#include <array>
#include <cmath>

#include "bench/paged_bench.h"

namespace lockstep {
namespace {

struct LatentSizes {
  const char* name = nullptr;
  LatentShape shape;
  int divisor = 1;  // of every batch and context
};

constexpr std::array kSizes{LatentSizes{"glm-5", {64, 512, 64, 192, 256, {32, 128, 2048}}},
                            LatentSizes{"tiny", {4, 128, 32, 32, 32, {4, 64, 32}}, 64}};

class LatentBench : public PagedBench {
 public:
  LatentBench(benchmark::State& state, const LatentShape& shape, const PagedLoad& load)
      : PagedBench(state, load) {
    must(backend().supports_latent(shape));
    for (const auto& [name, size] : {std::pair("sequences", load.sequences),
                                     {"run", load.run},
                                     {"context", load.context},
                                     {"heads", shape.heads},
                                     {"latent", shape.latent},
                                     {"rotary", shape.rotary},
                                     {"plain", shape.plain},
                                     {"value", shape.value},
                                     {"index_heads", shape.index.heads},
                                     {"index_dim", shape.index.head_dim},
                                     {"selected", shape.index.selected}}) {
      state.counters[name] = size;
    }
  }
};

void choose(benchmark::State& state, LatentShape shape, PagedLoad load, TopOrder order) {
  LatentBench bench(state, shape, load);
  const int k = shape.index.selected;
  const double bytes = 4.0 * load.tokens() * load.context;
  std::vector<SelectTop> ops(
      copies_of(bytes),
      {.k = k,
       .order = order,
       .out = bench.upload(std::vector<int32_t>(static_cast<size_t>(load.tokens()) * k)),
       .scratch = bench.scratch()});
  for (SelectTop& op : ops) op.scores = bench.random(load.tokens(), load.context, DType::kF32);
  bench.time(ops, bytes, 0);
}

void score(benchmark::State& state, LatentShape shape, PagedLoad load) {
  LatentBench bench(state, shape, load);
  const int width = shape.index.heads * shape.index.head_dim;
  const double key_bytes = activation_bytes(1.0 * load.slots() * shape.index.head_dim);
  std::vector<ScoreIndex> ops(copies_of(key_bytes),
                              {.q = bench.random(load.tokens(), width),
                               .weights = bench.random(load.tokens(), shape.index.heads),
                               .pages = bench.pages(),
                               .scale = 1 / std::sqrt(static_cast<float>(width)),
                               .out = bench.random(load.tokens(), load.context, DType::kF32)});
  for (ScoreIndex& op : ops) op.keys = bench.random(load.slots(), shape.index.head_dim);
  bench.time(ops, key_bytes + 4 * load.pairs(), 2 * load.pairs() * width);
}

// Without an indexer it attends to every position. A row that several tokens read counts once.
void attend(benchmark::State& state, LatentShape shape, PagedLoad load, LatentForm form) {
  LatentBench bench(state, shape, load);
  const int selected = shape.index.selected;
  const double pairs = selected > 0 ? 1.0 * load.tokens() * selected : load.pairs();
  const double unread = std::pow(1 - pairs / load.tokens() / load.context, load.run);
  const double bytes = activation_bytes((1 - unread) * load.slots() * shape.row());
  std::vector<LatentAttention> ops(
      copies_of(bytes), {.shape = shape,
                         .q = bench.random(load.tokens(), shape.heads * shape.row()),
                         .pages = bench.pages(),
                         .selected = selected > 0 ? bench.selections(selected) : nullptr,
                         .scale = 1 / std::sqrt(static_cast<float>(shape.plain + shape.rotary)),
                         .form = form,
                         .scratch = bench.scratch(),
                         .out = bench.random(load.tokens(), shape.heads * shape.latent)});
  for (LatentAttention& op : ops) op.cache = bench.random(load.slots(), shape.row());
  bench.time(ops, bytes, 2 * pairs * shape.heads * (shape.row() + shape.latent));
}

// Times `op` on copies of the weights, of which it reads `rows` for each head.
template <class Op>
void project(LatentBench& bench, const LatentShape& shape, DType stored, int rows, Op op) {
  const DType dtype = backend().weight_type(stored);
  const auto bytes = static_cast<double>(bytes_of(dtype, shape.latent) * shape.heads * rows);
  std::vector<Op> ops;
  for (const Tensor& weight : bench.weights(dtype, shape.heads * (shape.plain + shape.value),
                                            shape.latent, copies_of(bytes))) {
    op.projections = {shape, weight};
    ops.push_back(op);
  }
  const double values = 1.0 * op.out.rows * shape.heads * (rows + shape.latent);
  bench.time(ops, bytes + activation_bytes(values),
             2.0 * op.out.rows * shape.heads * rows * shape.latent);
}

void absorb(benchmark::State& state, LatentShape shape, PagedLoad load, DType stored) {
  LatentBench bench(state, shape, load);
  project(
      bench, shape, stored, shape.plain,
      AbsorbQueries{.q = bench.random(load.tokens(), shape.heads * (shape.plain + shape.rotary)),
                    .rotary = {bench.random(load.context, shape.rotary, DType::kF32),
                               bench.positions(), Pairing::kNeighbours},
                    .out = bench.random(load.tokens(), shape.heads * shape.row())});
}

void expand(benchmark::State& state, LatentShape shape, PagedLoad load, DType stored) {
  LatentBench bench(state, shape, load);
  project(bench, shape, stored, shape.value,
          ExpandValues{.x = bench.random(load.tokens(), shape.heads * shape.latent),
                       .out = bench.random(load.tokens(), shape.heads * shape.value)});
}

void add_rows(const LatentSizes& sizes) {
  const auto add = [&](const std::string& name, auto function, const LatentShape& shape,
                       PagedLoad load, auto... rest) {
    const auto cut = [&](int count) { return count > 2 ? ceil_div(count, sizes.divisor) : count; };
    add_benchmark(fmt::format("latent/{}/{}", sizes.name, name), function, shape,
                  PagedLoad{cut(load.sequences), cut(load.run), cut(load.context)}, rest...);
  };
  const LatentShape& shape = sizes.shape;
  add("select/sorted", choose, shape, {64, 1, 131072}, TopOrder::kByScore);
  add("select/ascending", choose, shape, {64, 1, 131072}, TopOrder::kByIndex);
  add("select/single", choose, shape, {1, 1, 65536}, TopOrder::kByIndex);

  add("score/prefill", score, shape, {1, 512, 131072});
  add("score/decode", score, shape, {128, 2, 16384});
  add("score/single", score, shape, {1, 1, 65536});

  using enum LatentForm;
  for (const auto& [suffix, form] :
       {std::pair("", kPlanned), {"-fused", kFused}, {"-staged", kStaged}}) {
    add(fmt::format("attention/decode{}", suffix), attend, shape, {128, 2, 16384}, form);
    add(fmt::format("attention/single{}", suffix), attend, shape, {1, 1, 65536}, form);
  }
  add("attention/prefill", attend, shape, {1, 2048, 65536}, kPlanned);
  add("attention/small-batch", attend, shape, {8, 2, 16384}, kPlanned);
  // A rank's heads under tensor parallelism, which other kernels serve.
  const auto divided = [&](int ranks) {
    LatentShape part = shape;
    part.heads = ceil_div(shape.heads, ranks);
    return part;
  };
  add("attention/decode-half", attend, divided(2), {256, 2, 16384}, kPlanned);
  add("attention/decode-eighth", attend, divided(8), {128, 2, 16384}, kPlanned);
  add("attention/single-eighth", attend, divided(8), {1, 1, 65536}, kPlanned);
  LatentShape dense = shape;
  dense.index = {};
  add("attention/dense", attend, dense, {128, 1, 4096}, kPlanned);

  for (const auto& [format, stored] : {std::pair("bf16", DType::kBF16), {"fp8", DType::kFP8}}) {
    for (const auto& [name, load] : {std::pair("single", PagedLoad{1, 1, 4096}),
                                     {"decode", {128, 2, 4096}},
                                     {"prefill", {1, 2048, 4096}}}) {
      add(fmt::format("absorb/{}-{}", name, format), absorb, shape, load, stored);
      add(fmt::format("expand/{}-{}", name, format), expand, shape, load, stored);
    }
  }
}

}  // namespace

void add_latent_benchmarks() {
  for (const LatentSizes& sizes : kSizes) add_rows(sizes);
}

}  // namespace lockstep
