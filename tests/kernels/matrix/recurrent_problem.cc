#include "tests/kernels/matrix/recurrent_problem.h"

#include <algorithm>
#include <deque>

#include "kernels/plan/scan_plan.h"

namespace lockstep {
namespace {

// Rows of no run come first, last, and after every other run.
int rows_after(size_t run) { return run % 2; }

int count_rows(const std::vector<RunOutline>& outlines) {
  int rows = 2;
  for (size_t i = 0; i < outlines.size(); ++i) rows += outlines[i].tokens + rows_after(i);
  return rows;
}

void fill_state(const RecurrentShape& shape, DType type, int slot, Matrix& states) {
  for (int h = 0; h < shape.heads; ++h) {
    uint64_t seed = 1000 + 4 * (slot * shape.heads + h);
    float* next = states[slot] + h * shape.head_floats();
    const auto append = [&](int count, DType exact_in, float spread) {
      next = std::ranges::copy(random_matrix(1, count, exact_in, seed++, spread).values, next).out;
    };
    append(shape.head_dim * shape.state, DType::kF32, 2);
    append(shape.rank * shape.state, DType::kF32, 2);
    append(shape.head_dim, type, 1);
    append(shape.angles, DType::kF32, 6);
  }
}

void copy_rows(const Matrix& from, int first, int count, Matrix& to) {
  std::copy(from[first], from[first + count], to[first]);
}

// Copies what the runs write.
void copy_written(std::span<const StateRun> runs, const RecurrentMemory& from,
                  RecurrentMemory& to) {
  for (const StateRun& run : runs) {
    if (run.tokens == 0) continue;
    copy_rows(from.out, run.first, run.tokens, to.out);
    copy_rows(from.states, run.target, 1, to.states);
    if (run.snapshot >= 0) copy_rows(from.states, run.snapshot, 1, to.states);
  }
}

class DeviceRecurrence {
 public:
  DeviceRecurrence(Backend& backend, const RecurrentInputs& in, std::span<const StateRun> runs,
                   const RecurrentMemory& memory)
      : backend_(backend), in_(in), runs_(runs), states_(backend, memory.states, DType::kF32) {
    const RecurrentCase& layer = in.layer;
    op = {.shape = layer.shape,
          .weights = {.dt_bias = weight(in.dt_bias),
                      .skip = weight(in.skip),
                      .b_norm = weight(in.b_norm),
                      .c_norm = weight(in.c_norm),
                      .b_bias = weight(in.b_bias),
                      .c_bias = weight(in.c_bias),
                      .mimo_x = layer.mimo ? weight(in.mimo_x) : nullptr,
                      .mimo_z = layer.mimo ? weight(in.mimo_z) : nullptr,
                      .mimo_out = layer.mimo ? weight(in.mimo_out) : nullptr,
                      .out_norm = layer.out_norm ? weight(in.out_norm) : nullptr},
          .pairing = layer.pairing,
          .decay = layer.decay,
          .a_floor = RecurrentInputs::kFloor,
          .epsilon = RecurrentInputs::kEpsilon,
          .z = input(in.z),
          .x = input(in.x),
          .b = input(in.b),
          .c = input(in.c),
          .dt = input(in.dt),
          .a = input(in.a),
          .trap = input(in.trap),
          .angles = input(in.angles),
          .states = states_.tensor(),
          .out = output(memory.out)};
  }

  RecurrentMemory read() const {
    RecurrentMemory memory{tensors_.back().read(), states_.read()};
    const RecurrentShape& shape = op.shape;
    for (float* head = memory.states[0]; head < memory.states[memory.states.rows];
         head += shape.head_floats()) {
      std::fill(head + shape.angles_at() + shape.angles, head + shape.head_floats(), NAN);
    }
    return memory;
  }

  Recurrence op;

 private:
  const float* weight(const Matrix& values) {
    return weights_.emplace_back(backend_, values.values).data();
  }

  Tensor tensor(const Matrix& values) {
    const Padding padding = in_.layer.paddings[tensors_.size() % 2];
    return tensors_.emplace_back(backend_, values, in_.type, padding).tensor();
  }

  Tensor input(const Matrix& values) {
    Matrix shown(values.rows, values.columns);
    for (const StateRun& run : runs_) copy_rows(values, run.first, run.tokens, shown);
    return tensor(shown);
  }

  Tensor output(Matrix values) {
    for (const StateRun& run : runs_)
      std::fill(values[run.first], values[run.first + run.tokens], NAN);
    return tensor(values);
  }

  Backend& backend_;
  const RecurrentInputs& in_;
  std::span<const StateRun> runs_;
  std::deque<DeviceArray<float>> weights_;
  std::deque<DeviceMatrix> tensors_;  // the output is last
  DeviceMatrix states_;
};

ScanPath scan(Backend& backend, const Recurrence& recurrence, std::vector<StateRun> runs) {
  int tokens = 0;
  int chunks = 0;
  for (StateRun& run : runs) {
    run.first_chunk = chunks;
    chunks += ceil_div(run.tokens, recurrence.shape.chunk);
    tokens += run.tokens;
  }
  const auto count = static_cast<int>(runs.size());
  const int64_t bytes = backend.scan_scratch_bytes(recurrence.shape, tokens, count);
  const DeviceArray<std::byte> scratch(backend, std::vector(bytes, std::byte{0xff}));
  const DeviceArray<StateRun> listed(backend, runs);
  ScanPath taken{ScanKernel::kStreamed, ScanKernel::kGeneric};  // which no case expects
  backend.run(
      ScanChunks{recurrence, listed.data(), count, chunks, {scratch.data(), bytes}, &taken});
  must(backend.finish());
  return taken;
}

void step(Backend& backend, const Recurrence& recurrence, const std::vector<StateRun>& runs) {
  const DeviceArray<StateRun> listed(backend, runs);
  backend.run(StepStates{recurrence, listed.data(), static_cast<int>(runs.size())});
  must(backend.finish());
}

}  // namespace

RecurrentProblem::RecurrentProblem(const RecurrentCase& layer, DType type,
                                   const std::vector<RunOutline>& outlines)
    : inputs(layer, type, count_rows(outlines)),
      runs(outlines.size()),
      before{random_matrix(inputs.x.rows, inputs.x.columns, type, 19), Matrix(0, 0)} {
  int row = 1;
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i] = {.first = row, .tokens = outlines[i].tokens};
    row += runs[i].tokens + rows_after(i);
  }
  int slots = 1;
  for (size_t i = runs.size(); i-- > 0;) {
    runs[i].target = slots++;
    if (outlines[i].start == RunOutline::kInPlace) runs[i].source = runs[i].target;
    if (outlines[i].start == RunOutline::kElsewhere) runs[i].source = slots++;
    runs[i].snapshot_chunks = outlines[i].snapshot_chunks;
    if (runs[i].snapshot_chunks > 0) runs[i].snapshot = slots++;
  }
  before.states = Matrix(slots + 1, static_cast<int>(layer.shape.slot_floats()));
  fill_state(layer.shape, type, slots, before.states);
  for (const StateRun& run : runs) {
    if (run.source >= 0) fill_state(layer.shape, type, run.source, before.states);
  }
}

RecurrentMemory RecurrentProblem::run(Backend& backend, RecurrentOp op,
                                      const std::vector<StateRun>& some_runs,
                                      const RecurrentMemory& memory) const {
  must(backend.supports_recurrent(inputs.layer.shape));
  const DeviceRecurrence device(backend, inputs, some_runs, memory);
  if (op == RecurrentOp::kScan) {
    const ScanKernel kernel =
        inputs.type == DType::kF32 ? ScanKernel::kGeneric : inputs.layer.kernel;
    EXPECT_EQ(name_of(scan(backend, device.op, some_runs)), name_of(ScanPath{kernel, kernel}));
  } else {
    step(backend, device.op, some_runs);
  }
  RecurrentMemory after = device.read();
  RecurrentMemory others = after;
  copy_written(some_runs, memory, others);
  EXPECT_TRUE(same_bits(others, memory)) << "outside the runs";
  return after;
}

RecurrentErrors RecurrentProblem::errors(const RecurrentMemory& got) const {
  return errors_of(inputs.layer.shape, runs, got, reference_recurrence(inputs, runs, before));
}

StateRun part_of(const StateRun& run, Range tokens) {
  return {.first = run.first + static_cast<int>(tokens.begin),
          .tokens = static_cast<int>(tokens.size()),
          .source = tokens.begin == 0 ? run.source : run.target,
          .target = run.target};
}

}  // namespace lockstep
