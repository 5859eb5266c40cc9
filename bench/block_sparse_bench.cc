#include "bench/block_sparse_bench.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/paged_bench.h"
#include "kernels/block_sparse_checks.h"
#include "kernels/key_block_ops.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

constexpr int kSparsity = 8;  // a list has one key block in so many

// A list has one block from each of as many equal stretches as it has entries. An uneven one has
// from 1 to twice the usual number. block_sparse_peers.py makes the equal ones likewise.
struct SparseLists {
  SparseLists(const BlockSparseShape& shape, bool uneven)
      : length(2 * shape.key_blocks() / kSparsity - 1), entries(shape.tiles() * length) {
    for (int64_t tile = 0; tile < shape.tiles(); ++tile) {
      const int blocks =
          shape.causal ? static_cast<int>(tile % shape.query_blocks()) + 1 : shape.key_blocks();
      const int count = uneven ? 1 + static_cast<int>(random_bits(1, tile) % length)
                               : ceil_div(blocks, kSparsity);
      counts.push_back(count);
      for (int i = 0; i < count; ++i) {
        const int first = i * blocks / count, end = (i + 1) * blocks / count;
        const auto offset =
            static_cast<int>((random_bits(0, tile * count + i) >> 32) % (end - first));
        entries[tile * length + i] = shape.causal && i == count - 1 ? blocks - 1 : first + offset;
      }
    }
  }

  int length;
  std::vector<int32_t> entries, counts;
};

void attend_listed(benchmark::State& state, BlockSparseShape shape, bool uneven) {
  OpBench bench(state);
  const SparseLists lists(shape, uneven);
  const auto random = [&] {
    return bench.random(shape.heads * shape.keys, shape.head_dim, DType::kBF16);
  };
  const BlockSparseAttention op{
      .shape = shape,
      .q = random(),
      .k = random(),
      .v = random(),
      .lists = bench.upload(lists.entries),
      .counts = bench.upload(lists.counts),
      .list_length = lists.length,
      .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
      .out = random(),
      .fault = bench.upload(std::vector<BlockSparseFault>(1)),
      .scratch = {bench.upload(std::vector<std::byte>(shape.scratch_bytes())),
                  shape.scratch_bytes()}};
  must(run_checked(backend(), op));
  double pairs = std::accumulate(lists.counts.begin(), lists.counts.end(), 0.0);
  if (shape.causal) pairs -= 0.5 * static_cast<double>(shape.tiles());
  for (const auto& [name, size] : {std::pair("tokens", shape.keys),
                                   {"heads", shape.heads},
                                   {"head_dim", shape.head_dim},
                                   {"block", shape.block},
                                   {"sparsity", kSparsity}}) {
    state.counters[name] = size;
  }
  state.counters["list_sum"] = std::accumulate(lists.entries.begin(), lists.entries.end(), 0.0);
  bench.time(std::vector{op}, 4.0 * op.q.rows * static_cast<double>(op.q.row_bytes()),
             4 * pairs * shape.block * shape.block * shape.head_dim);
}

// One layer.
class KeyBlockBench : public PagedBench {
 public:
  KeyBlockBench(benchmark::State& state, const KeyBlockShape& shape, const PagedLoad& load)
      : PagedBench(state, load), shape_(shape), load_(load) {
    must(backend().supports_key_blocks(shape));
    state.counters["tokens"] = load.tokens();
  }

  void time_sparse(bool chooses, bool attends) {
    const int tokens = load_.tokens();
    const double seen = load_.pairs() / tokens;
    const double attended = std::min(seen, 1.0 * shape_.selected * shape_.block);
    const double index_bytes = cache_bytes(load_.context, shape_.index_dim);
    const double listed_bytes = cache_bytes(std::min(attended * load_.run, 1.0 * load_.context),
                                            2 * shape_.kv_heads * shape_.head_dim);
    const TokenPages tables = pages();
    const OpScratch room = scratch();
    const Tensor q = heads(), out = heads();
    std::vector<std::pair<ChooseKeyBlocks, KeyBlockAttention>> layers;
    while (layers.size() < copies_of(index_bytes)) {
      int32_t* const lists =
          upload(std::vector<int32_t>(size_t{1} * tokens * shape_.kv_heads * shape_.selected));
      const ChooseKeyBlocks choose{shape_,
                                   random(tokens, shape_.kv_heads * shape_.index_dim),
                                   random(load_.slots(), shape_.index_dim),
                                   tables,
                                   lists,
                                   room};
      backend().run(choose);
      layers.emplace_back(choose, KeyBlockAttention{shape_, q, attends ? cache() : KvCache{},
                                                    tables, lists, room, out});
    }
    const auto work = [&] {
      for (const auto& [choose, attend] : layers) {
        if (chooses) backend().run(choose);
        if (attends) backend().run(attend);
      }
    };
    const double index_flops = 2 * seen * tokens * shape_.kv_heads * shape_.index_dim;
    time_recording(work, std::ssize(layers),
                   (chooses ? index_bytes : 0) + (attends ? listed_bytes : 0),
                   (chooses ? index_flops : 0) + (attends ? 4 * attended * tokens * q.columns : 0));
  }

  // Its pages are in order.
  void time_dense() {
    const AttentionShape shape{shape_.heads, shape_.kv_heads, shape_.head_dim};
    std::vector<PageId> ids(load_.slots() / kPageTokens);
    std::iota(ids.begin(), ids.end(), 0);
    const size_t each = ids.size() / load_.sequences;
    std::vector<AttentionSequence> batch;
    batch.reserve(load_.sequences);
    for (int i = 0; i < load_.sequences; ++i) {
      batch.push_back(
          {i * load_.run, load_.run, load_.position(0), 0, std::span(ids).subspan(i * each, each)});
    }
    const OpScratch room = scratch();
    const AttentionPlan plan =
        plan_attention(shape, batch, static_cast<int>(room.bytes / 4 / partial_floats(shape)));
    const double bytes = cache_bytes(load_.context, 2 * shape.kv_heads * shape.head_dim);
    std::vector<Attention> ops(copies_of(bytes), {shape,
                                                  heads(),
                                                  {},
                                                  upload(plan.words),
                                                  plan.launch,
                                                  reinterpret_cast<float*>(room.data),
                                                  heads()});
    for (Attention& op : ops) op.cache = cache();
    time(ops, bytes, 4 * load_.pairs() * ops[0].q.columns);
  }

 private:
  // Of so many positions of every sequence.
  double cache_bytes(double positions, int width) const {
    return activation_bytes(positions * load_.sequences * width);
  }

  Tensor heads() { return random(load_.tokens(), shape_.heads * shape_.head_dim); }

  KvCache cache() {
    const int rows = load_.slots() * shape_.kv_heads;
    return {random(rows, shape_.head_dim), random(rows, shape_.head_dim)};
  }

  KeyBlockShape shape_;
  PagedLoad load_;
};

void sparse_layer(benchmark::State& state, KeyBlockShape shape, PagedLoad load, bool chooses,
                  bool attends) {
  KeyBlockBench(state, shape, load).time_sparse(chooses, attends);
}

void dense_layer(benchmark::State& state, KeyBlockShape shape, PagedLoad load) {
  KeyBlockBench(state, shape, load).time_dense();
}

void add_listed(const char* sizes, int heads, int tokens) {
  for (const int block : {64, 128}) {
    BlockSparseShape shape{1, heads, heads, tokens, tokens, 128, block};
    const auto name = [&](const char* lists) {
      return fmt::format("block_sparse/{}/{}/{}", sizes, lists, block);
    };
    add_benchmark(name("equal"), attend_listed, shape, false);
    add_benchmark(name("uneven"), attend_listed, shape, true);
    shape.causal = true;
    add_benchmark(name("causal"), attend_listed, shape, false);
  }
}

// `divisor` is of every batch and context.
void add_paged(const char* sizes, const KeyBlockShape& shape, int divisor) {
  for (const auto& [name, whole] : {std::pair("decode", PagedLoad{16, 1, 131072}),
                                    {"single", {1, 1, 131072}},
                                    {"short", {128, 1, 8192}},
                                    {"prefill", {1, 2048, 131072}}}) {
    const PagedLoad load{ceil_div(whole.sequences, divisor), ceil_div(whole.run, divisor),
                         whole.context / divisor};
    const auto row = [&, name = name](const char* ops) {
      return fmt::format("key_blocks/{}/{}/{}", sizes, ops, name);
    };
    add_benchmark(row("choose"), sparse_layer, shape, load, true, false);
    add_benchmark(row("attend"), sparse_layer, shape, load, false, true);
    add_benchmark(row("both"), sparse_layer, shape, load, true, true);
    add_benchmark(row("dense"), dense_layer, shape, load);
  }
}

}  // namespace

void add_block_sparse_benchmarks() {
  add_listed("real", 16, 32768);
  add_listed("tiny", 1, 2048);
  add_paged("real", {64, 4, 128, 128, 128, 16, 1}, 1);
  add_paged("tiny", {4, 2, 32, 32, 16, 4, 1}, 128);
}

}  // namespace lockstep
