#include "bench/recurrent_bench.h"

#include <array>

#include "bench/op_bench.h"
#include "worker/model/linear.h"

namespace lockstep {
namespace {

struct RecurrentSizes {
  const char* name = nullptr;
  RecurrentShape siso;
  int divisor = 1;  // of every batch and prompt
};

constexpr std::array kSizes{RecurrentSizes{"1.5b", {64, 0, 64, 1, 64, 128, 1, 32, 64}},
                            RecurrentSizes{"tiny", {2, 0, 2, 1, 16, 64, 1, 16, 16}, 64}};

// Equal sequences, each of which updates a slot of its own in place.
struct RecurrentLoad {
  int sequences = 1;
  int run = 1;

  int tokens() const { return sequences * run; }
};

// Random data of one row.
class RecurrentBench : public OpBench {
 public:
  RecurrentBench(benchmark::State& state, const RecurrentShape& shape, const RecurrentLoad& load)
      : OpBench(state), shape_(shape), load_(load) {
    must(backend().supports_recurrent(shape));
    state.counters = {{"tokens", load.tokens()},    {"heads", shape.heads},
                      {"head_dim", shape.head_dim}, {"state", shape.state},
                      {"angles", shape.angles},     {"chunk", shape.chunk}};
  }

  // Another layer's each time. Its inputs are columns of one projection, as in the model.
  Recurrence layer() {
    const int inner = shape_.heads * shape_.head_dim, mixing = shape_.rank * shape_.state;
    Tensor rest = random(load_.tokens(), 2 * (inner + mixing) + 3 * shape_.heads + shape_.angles);
    return {.shape = shape_,
            .weights = layer_weights(),
            .pairing = shape_.rank > 1 ? Pairing::kHalves : Pairing::kNeighbours,
            .a_floor = 1e-4f,
            .epsilon = 1e-5f,
            .z = take_columns(rest, inner),
            .x = take_columns(rest, inner),
            .b = take_columns(rest, mixing),
            .c = take_columns(rest, mixing),
            .dt = take_columns(rest, shape_.heads),
            .a = take_columns(rest, shape_.heads),
            .trap = take_columns(rest, shape_.heads),
            .angles = take_columns(rest, shape_.angles),
            .states = random(load_.sequences, static_cast<int>(shape_.slot_floats()), DType::kF32),
            .out = random(load_.tokens(), inner)};
  }

  const StateRun* runs() {
    std::vector<StateRun> all(load_.sequences);
    for (int i = 0; i < load_.sequences; ++i) {
      all[i] = {i * load_.run, load_.run, i, i, i * ceil_div(load_.run, shape_.chunk)};
    }
    return upload(all);
  }

 private:
  RecurrentWeights layer_weights() {
    const auto floats = [&](int rows, int columns) {
      return random(rows, columns, DType::kF32).row<float>(0);
    };
    const int rows = shape_.heads * shape_.rank;
    const auto mimo = [&] { return shape_.rank > 1 ? floats(rows, shape_.head_dim) : nullptr; };
    return {.dt_bias = floats(1, shape_.heads),
            .skip = floats(1, shape_.heads),
            .b_norm = floats(1, shape_.state),
            .c_norm = floats(1, shape_.state),
            .b_bias = floats(rows, shape_.state),
            .c_bias = floats(rows, shape_.state),
            .mimo_x = mimo(),
            .mimo_z = mimo(),
            .mimo_out = mimo()};
  }

  RecurrentShape shape_;
  RecurrentLoad load_;
};

// Its bytes are the states', read and written.
void step(benchmark::State& state, RecurrentShape shape, RecurrentLoad load) {
  RecurrentBench bench(state, shape, load);
  const double bytes = 4.0 * load.sequences * shape.heads * (shape.angles_at() + shape.angles);
  std::vector<StepStates> ops(copies_of(bytes), {.runs = bench.runs(), .count = load.sequences});
  for (StepStates& op : ops) op.recurrence = bench.layer();
  bench.time(ops, 2 * bytes, 0);
}

// Its bytes are those of z, x and the output.
void scan(benchmark::State& state, RecurrentShape shape, RecurrentLoad load) {
  RecurrentBench bench(state, shape, load);
  const double bytes =
      3.0 * load.tokens() * shape.heads * shape.head_dim * size_of(backend().traits().activations);
  OpScratch scratch{.bytes = backend().scan_scratch_bytes(shape, load.tokens(), load.sequences)};
  if (scratch.bytes > 0) scratch.data = bench.upload(std::vector<std::byte>(scratch.bytes));
  std::vector<ScanChunks> ops(copies_of(bytes),
                              {.runs = bench.runs(),
                               .count = load.sequences,
                               .chunks = load.sequences * ceil_div(load.run, shape.chunk),
                               .scratch = scratch});
  for (ScanChunks& op : ops) op.recurrence = bench.layer();
  bench.time(ops, bytes, 0);
}

void add_rows(const RecurrentSizes& sizes, const char* form, int rank) {
  RecurrentShape shape = sizes.siso;
  shape.rank = rank;
  shape.chunk /= rank;
  const auto cut = [&](int count) { return ceil_div(count, sizes.divisor); };
  const auto name = [&](const char* op, const char* suffix) {
    return fmt::format("recurrent/{}/{}/{}{}", sizes.name, op, form, suffix);
  };
  add_benchmark(name("step", ""), step, shape, RecurrentLoad{cut(128), 1});
  add_benchmark(name("step", "-single"), step, shape, RecurrentLoad{1, 1});
  add_benchmark(name("step", "-tail"), step, shape, RecurrentLoad{1, shape.chunk - 1});
  add_benchmark(name("scan", ""), scan, shape, RecurrentLoad{1, cut(16384)});
  add_benchmark(name("scan", "-short"), scan, shape, RecurrentLoad{1, cut(2048)});
}

}  // namespace

void add_recurrent_benchmarks() {
  for (const RecurrentSizes& sizes : kSizes) {
    add_rows(sizes, "siso", 1);
    add_rows(sizes, "mimo", 4);
  }
}

}  // namespace lockstep
