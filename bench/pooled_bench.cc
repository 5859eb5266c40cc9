#include "bench/pooled_bench.h"

#include <cmath>

#include "bench/paged_bench.h"
#include "kernels/pooled_ops.h"

namespace lockstep {
namespace {

constexpr PooledShape kIndexed{64, 512, 64, 128, 4, {64, 128, 512}};
constexpr PooledShape kCoarse{64, 512, 64, 128, 128};
constexpr int kQueryRank = 1024;
constexpr int kModelContext = 1 << 20;  // the bound that a graph is recorded with

class PooledBench : public PagedBench {
 public:
  PooledBench(benchmark::State& state, const PagedLoad& load)
      : PagedBench(state, load), load_(load), pages_(pages()) {
    if (load.run == 1) pages_.context = kModelContext;
  }

  const TokenPages& token_pages() const { return pages_; }

  // The windowed caches keep every page. A token writes to a slot of no matter whose.
  WindowPages window_pages() {
    std::vector<int32_t> slots(load_.tokens());
    std::iota(slots.begin(), slots.end(), 0);
    return {upload(slots), pages_.tables, pages_.pages};
  }

  Rotary rotary() {
    return {random(load_.context, kIndexed.rotary, DType::kF32), pages_.positions,
            Pairing::kNeighbours};
  }

  const float* floats(int count) { return random(1, count, DType::kF32).row<float>(0); }

  Tensor pooled_cache(int rate, int columns) {
    return random(load_.slots() / kPageTokens * pooled_rows_per_page(rate), columns);
  }

 private:
  PagedLoad load_;
  TokenPages pages_;
};

// Of a token's values and gates, for all of a layer's pools.
int input_columns(const PooledShape& shape) {
  return shape.index.heads > 0 ? 4 * (shape.head_dim + shape.index.head_dim) : 2 * shape.head_dim;
}

// Small ops are timed in a row, as their launches overlap in a step.
constexpr size_t kInARow = 16;

void cache(benchmark::State& state, PagedLoad load) {
  PooledBench bench(state, load);
  const int tokens = load.tokens(), width = kIndexed.head_dim, inputs = input_columns(kIndexed);
  const int32_t* const slots = bench.window_pages().slots;
  const int rows = round_up(tokens, kPageTokens);
  const CacheWindow op{{bench.random(tokens, kQueryRank), bench.floats(kQueryRank)},
                       {bench.random(tokens, width), bench.floats(width), bench.rotary(), slots,
                        bench.random(rows, width)},
                       {bench.random(tokens, inputs), slots, bench.random(rows, inputs)},
                       1e-6f};
  bench.time(std::vector(kInARow, op),
             activation_bytes(2.0 * tokens * (kQueryRank + width + inputs)), 0);
}

// Every sequence's last token completes a pool.
void pool(benchmark::State& state, PagedLoad load, PooledShape shape) {
  PooledBench bench(state, load);
  PoolRows op{.tokens = load.tokens(),
              .rate = shape.rate,
              .overlap = shape.index.heads > 0,
              .inputs = bench.window_pages(),
              .pages = bench.token_pages(),
              .rotary = bench.rotary(),
              .epsilon = 1e-6f};
  for (int i = 0; i < (op.overlap ? 2 : 1); ++i) {
    const int width = i == 0 ? shape.head_dim : shape.index.head_dim;
    const int inputs = op.overlap ? 2 * width : width;
    op.pools[i] = {bench.random(load.slots(), inputs), bench.random(load.slots(), inputs),
                   bench.floats(shape.rate * inputs), bench.floats(width),
                   bench.pooled_cache(shape.rate, width)};
  }
  const double read = 1.0 * load.sequences * round_up(load.run, shape.rate) * input_columns(shape);
  bench.time(std::vector(kInARow, op), activation_bytes(read), 0);
}

void turn(benchmark::State& state, PagedLoad load, bool normalize) {
  PooledBench bench(state, load);
  const int width = kIndexed.head_dim;
  const TurnHeads op{bench.random(load.tokens(), kIndexed.heads * width),
                     width,
                     bench.rotary(),
                     !normalize,
                     normalize,
                     1e-6f};
  const double touched =
      1.0 * load.tokens() * kIndexed.heads * (normalize ? width : kIndexed.rotary);
  bench.time(std::vector(kInARow, op), activation_bytes(2 * touched), 0);
}

void score(benchmark::State& state, PagedLoad load) {
  PooledBench bench(state, load);
  const IndexShape& index = kIndexed.index;
  const int width = index.heads * index.head_dim, rate = kIndexed.rate;
  const double key_bytes = activation_bytes(1.0 * load.slots() / rate * index.head_dim);
  const ScoreIndex op{bench.random(load.tokens(), width),
                      bench.random(load.tokens(), index.heads),
                      bench.pooled_cache(rate, index.head_dim),
                      bench.token_pages(),
                      1 / std::sqrt(static_cast<float>(width)),
                      bench.random(load.tokens(), bench.token_pages().context / rate, DType::kF32),
                      false,
                      rate};
  const double pairs = load.pairs() / rate;
  bench.time(std::vector(kInARow, op), key_bytes + 4 * pairs, 2 * pairs * width);
}

// Its bytes are those of the queries and the outputs.
void attend(benchmark::State& state, PagedLoad load, PooledShape shape, LatentForm form,
            bool turns) {
  PooledBench bench(state, load);
  const int columns = shape.heads * shape.head_dim, selected = shape.index.selected;
  const bool listed = selected > 0 && load.position(0) >= shape.rate * selected;
  const PooledAttention op{.shape = shape,
                           .q = bench.random(load.tokens(), columns),
                           .window = bench.random(load.slots(), shape.head_dim),
                           .window_pages = bench.window_pages(),
                           .pooled = bench.pooled_cache(shape.rate, shape.head_dim),
                           .pages = bench.token_pages(),
                           .selected = listed ? bench.selections(selected, shape.rate) : nullptr,
                           .sinks = bench.floats(shape.heads),
                           .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                           .form = form,
                           .scratch = bench.scratch(),
                           .out = bench.random(load.tokens(), columns),
                           .rotary = turns ? bench.rotary() : Rotary{},
                           .epsilon = 1e-6f};
  double pairs = 0;
  for (int t = 0; t < load.tokens(); ++t) pairs += shape.rows_at(load.position(t), listed);
  bench.time(std::vector(kInARow, op), activation_bytes(2.0 * load.tokens() * columns),
             4 * pairs * columns);
}

}  // namespace

void add_pooled_benchmarks() {
  for (const auto& [suffix, load] : {std::pair("single", PagedLoad{1, 1, 4096}),
                                     {"decode", {16, 1, 4096}},
                                     {"prefill", {1, 4096, 8192}}}) {
    const auto add = [&, name = suffix, load = load](const char* op, auto function, auto... rest) {
      add_benchmark(fmt::format("pooled/{}/{}", op, name), function, load, rest...);
    };
    add("cache", cache);
    add("pool-4", pool, kIndexed);
    add("pool-128", pool, kCoarse);
    add("turn-queries", turn, true);
    add("turn-outputs", turn, false);
    add("score", score);
    add("attention-4", attend, kIndexed, LatentForm::kPlanned, true);
    add("attention-128", attend, kCoarse, LatentForm::kPlanned, true);
    add("attention-4-unturned", attend, kIndexed, LatentForm::kPlanned, false);
    add("attention-128-unturned", attend, kCoarse, LatentForm::kPlanned, false);
    if (load.run > 1) continue;
    add("attention-4-fused", attend, kIndexed, LatentForm::kFused, true);
    add("attention-128-fused", attend, kCoarse, LatentForm::kFused, true);
    add("attention-128-staged", attend, kCoarse, LatentForm::kStaged, true);
  }
}

}  // namespace lockstep
