#include "tests/kernels/matrix/expert_layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace lockstep {
namespace {

// Larger weights would take seconds to make on the host.
constexpr int64_t kMostHostElements = 16 << 20;

// Keeps gates where silu() is neither zero nor the identity.
void fill_inputs(Backend& backend, Tensor x, uint64_t key) {
  backend.run(FillDummy{.out = x, .key = key, .spread = 4 / std::sqrt(1.0f * x.columns)});
}

void fill_nan(Backend& backend, Tensor out) { backend.run(FillDummy{.out = out, .centre = NAN}); }

// The elements of an output that are not what they should be.
class Differences {
 public:
  // A null `expected` stands for a row that must still be NaN.
  void add_row(const Matrix& got, int row, const float* expected) {
    for (int column = 0; column < got.columns; ++column) {
      const float a = got[row][column];
      const float b = expected ? expected[column] : NAN;
      const bool same = std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
      if (expected ? same && std::isfinite(b) : std::isnan(a)) continue;
      if (count_++ == 0) {
        first_ = fmt::format("[{}, {}] is {}, not {}", row, column, a, b);
        first_row_ = row;
        columns_ = {column, column};
      }
      rows_ += row != last_row_;
      last_row_ = row;
      columns_ = {std::min<int64_t>(columns_.begin, column),
                  std::max<int64_t>(columns_.end, column + 1)};
    }
  }

  std::string report(const char* op, const std::function<std::string(int)>& describe_row) const {
    if (count_ == 0) return "";
    return fmt::format("\n  {}: {} ({}); {} differ, in {} rows, the last {}, columns [{}, {})", op,
                       first_, describe_row(first_row_), count_, rows_, last_row_, columns_.begin,
                       columns_.end);
  }

 private:
  int64_t count_ = 0;
  int rows_ = 0;
  int first_row_ = -1;
  int last_row_ = -1;
  Range columns_;
  std::string first_;
};

testing::AssertionResult result_of(const std::string& report) {
  return report.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << report;
}

}  // namespace

ExpertWeight::ExpertWeight(Backend& backend, DType type, int held, int outputs, int inputs,
                           bool spare_rows, uint64_t seed) {
  const int tile = is_blocked(type) ? backend.traits().block_tile.rows : 1;
  const int pitch = round_up(outputs + (spare_rows ? 19 : 0), tile);
  matrix_ = {{nullptr, type, held * pitch, inputs, inputs}, outputs, pitch};
  if (int64_t{matrix_.weight.rows} * inputs <= kMostHostElements) {
    fill_on_host(backend, seed);
  } else {
    fill_on_device(backend, seed);
  }
}

void ExpertWeight::fill_on_host(Backend& backend, uint64_t seed) {
  const ConstTensor shape = matrix_.weight;
  HostWeight host = random_weight(shape.dtype, shape.rows, shape.columns, seed);
  for (int row = 0; row < host.rows; ++row) {
    if (row % matrix_.pitch >= matrix_.outputs) std::fill_n(host[row], host.row_bytes(), 0xff);
  }
  matrix_.weight = stored_.emplace(backend, host).tensor();
  if (rounds_tokens(backend, host.type)) {
    dequantised_.emplace(backend, HostWeight(backend.traits().activations, host.values()));
  }
}

void ExpertWeight::fill_on_device(Backend& backend, uint64_t seed) {
  const ConstTensor shape = matrix_.weight;
  LS_CHECK(matrix_.pitch == matrix_.outputs && !rounds_tokens(backend, shape.dtype));
  LS_CHECK(shape.columns % backend.traits().block_tile.columns == 0);
  const auto allocate = [&](DType type, std::optional<Buffer>& memory) {
    memory = must(backend.allocate(shape.rows * bytes_of(type, shape.columns)));
    return Tensor{memory->get(), type, shape.rows, shape.columns, shape.columns};
  };
  const Tensor weight = allocate(shape.dtype, filled_);
  matrix_.weight = weight;
  if (!is_blocked(shape.dtype)) {
    return backend.run(FillDummy{.out = weight, .key = seed << 40, .spread = 1});
  }
  std::optional<Buffer> staging[2];
  const Tensor values = allocate(backend.traits().activations, staging[0]);
  const Tensor blocks = allocate(shape.dtype, staging[1]);
  backend.run(FillDummy{.out = values, .key = seed << 40, .spread = 1});
  backend.run(Quantize{values, blocks});
  backend.run(StoreBlocks{blocks, weight});
  must(backend.finish());
}

ConstTensor ExpertWeight::reference(int expert) const {
  const ConstTensor all = dequantised_ ? ConstTensor(dequantised_->tensor()) : matrix_.weight;
  const int first = expert * matrix_.pitch;
  return all.slice_rows({first, first + matrix_.outputs});
}

ExpertLayer::ExpertLayer(Backend& backend, DType type, const ExpertShape& shape, int held)
    : backend(backend),
      shape(shape),
      up(backend, type, held, shape.outputs, shape.inputs, shape.spare_rows, 1),
      gate(backend, type, held, shape.outputs, shape.inputs, shape.spare_rows, 2),
      down(backend, type, held, shape.chained ? shape.inputs : shape.outputs,
           shape.chained ? shape.outputs : shape.inputs, shape.spare_rows, 3) {}

std::string ExpertLayer::name() const {
  return fmt::format("{} {} x {}, pitch {}{}{}, x gap {}, out at {} with gap {}",
                     name_of(up.matrix().weight.dtype), shape.outputs, shape.inputs,
                     up.matrix().pitch, shape.gated ? ", gated" : "",
                     shape.chained ? ", chained" : "", shape.x_padding.gap, shape.out_padding.lead,
                     shape.out_padding.gap);
}

ExpertRun::ExpertRun(const ExpertLayer& layer, const ChoiceCase& c)
    : layer_(layer),
      backend_(layer.backend),
      case_(c),
      batch_(backend_, c, Choices(c.count()), layer.shape.x_padding.gap / 8),
      x_(blank(c.tokens, layer.shape.inputs, layer.shape.x_padding)),
      scratch_(blank(c.count(), layer.shape.inputs, layer.shape.x_padding)),
      down_x_(
          blank(layer.shape.chained ? 1 : c.count(), layer.shape.inputs, layer.shape.x_padding)),
      up_out_(blank(c.count() + 1, layer.up.matrix().outputs, layer.shape.out_padding)),
      down_out_(blank(c.count() + 1, layer.down.matrix().outputs, layer.shape.out_padding)) {
  fill_inputs(backend_, x_.tensor(), 4);
  choose(random_choices(c, c.tokens));
}

DeviceMatrix ExpertRun::blank(int rows, int columns, Padding padding) const {
  return {backend_, Matrix(rows, columns), backend_.traits().activations, padding};
}

void ExpertRun::choose(const Choices& choices) {
  choices_ = choices;
  by_expert_ = choices_by_expert(choices, case_.held);
  choice_of_row_.clear();
  for (const std::vector<int32_t>& list : by_expert_) {
    choice_of_row_.insert(choice_of_row_.end(), list.begin(), list.end());
  }
  for (const DeviceMatrix* out : {&scratch_, &down_x_, &up_out_, &down_out_}) {
    fill_nan(backend_, out->tensor());
  }
  if (!layer_.shape.chained) {
    fill_inputs(backend_, down_x_.tensor().slice_rows({0, std::ssize(choice_of_row_)}), 5);
  }
  batch_.choices().write(choices);
}

ConstTensor ExpertRun::down_input() const {
  return (layer_.shape.chained ? up_out_ : down_x_).tensor().first_rows(case_.count());
}

void ExpertRun::queue() const {
  const ExpertBatch batch = batch_.view();
  backend_.run(GroupChoices{batch});
  backend_.run(ExpertsUp{.batch = batch,
                         .x = x_.tensor(),
                         .up = layer_.up.matrix(),
                         .gate = layer_.shape.gated ? layer_.gate.matrix() : ExpertMatrix{},
                         .out = up_out_.tensor().first_rows(case_.count()),
                         .scratch = scratch_.tensor(),
                         .gating = layer_.shape.gating});
  backend_.run(ExpertsDown{batch, down_input(), layer_.down.matrix(),
                           down_out_.tensor().first_rows(case_.count())});
}

void ExpertRun::multiply(ConstTensor grouped, const ExpertWeight& weight, Tensor out) const {
  Range rows;
  for (int expert = 0; expert < std::ssize(by_expert_); ++expert) {
    rows = {rows.end, rows.end + std::ssize(by_expert_[expert])};
    backend_.run(Matmul{grouped.slice_rows(rows), weight.reference(expert), out.slice_rows(rows)});
  }
}

Matrix ExpertRun::expected_up() const {
  std::vector<int32_t> tokens = choice_of_row_;
  for (int32_t& token : tokens) token /= case_.chosen;
  const DeviceArray<int32_t> device_tokens(backend_, tokens);
  const int rows = static_cast<int>(tokens.size());
  const DeviceMatrix grouped = blank(rows, layer_.shape.inputs);
  backend_.run(GatherRows{x_.tensor(), device_tokens.data(), grouped.tensor()});

  const int width = layer_.shape.outputs;
  const DeviceMatrix out = blank(rows, width);
  if (!layer_.shape.gated) {
    multiply(grouped.tensor(), layer_.up, out.tensor());
    return out.read();
  }
  const DeviceMatrix gate_up = blank(rows, 2 * width);
  multiply(grouped.tensor(), layer_.gate, gate_up.tensor().slice_columns({0, width}));
  multiply(grouped.tensor(), layer_.up, gate_up.tensor().slice_columns({width, 2 * width}));
  backend_.run(SwiGlu{gate_up.tensor(), out.tensor(), layer_.shape.gating});
  return out.read();
}

// In the grouped order.
Matrix ExpertRun::expected_down() const {
  const DeviceMatrix out =
      blank(static_cast<int>(choice_of_row_.size()), layer_.down.matrix().outputs);
  multiply(down_input(), layer_.down, out.tensor());
  return out.read();
}

std::string ExpertRun::describe_choice(int index) const {
  if (index >= case_.count()) return "past the last row";
  const int expert = choices_[index].expert;
  const std::string whose =
      fmt::format("choice {}, token {}, expert {}", index, index / case_.chosen, expert);
  if (expert < case_.held.begin || expert >= case_.held.end) return whose + ", not held";
  const std::vector<int32_t>& list = by_expert_[expert - case_.held.begin];
  return fmt::format("{}, its row {} of {}", whose, std::ranges::find(list, index) - list.begin(),
                     list.size());
}

testing::AssertionResult ExpertRun::has_the_bits_of_matmul() const {
  const testing::AssertionResult grouped = is_order_of(batch_.read_order(), choices_, case_.held);
  if (!grouped) return testing::AssertionFailure() << "\n  GroupChoices: " << grouped.message();

  Differences up;
  Differences down;
  if (!choice_of_row_.empty()) {
    const Matrix got_up = up_out_.read();
    const Matrix got_down = down_out_.read();
    const Matrix ups = expected_up();
    const Matrix downs = expected_down();
    for (int row = 0; row < ups.rows; ++row) {
      up.add_row(got_up, row, ups[row]);
      down.add_row(got_down, choice_of_row_[row], downs[row]);
    }
  }
  return result_of(up.report("ExpertsUp", [&](int row) {
    return describe_choice(choice_of_row_[row]);
  }) + down.report("ExpertsDown", [&](int index) {
    return describe_choice(index);
  }) + stayed_in_bounds().message());
}

testing::AssertionResult ExpertRun::stayed_in_bounds() const {
  Differences up;
  up.add_row(up_out_.read(), case_.count(), nullptr);

  Differences down;
  const Matrix got = down_out_.read();
  std::vector<bool> held(got.rows);
  for (const int32_t index : choice_of_row_) held[index] = true;
  for (int index = 0; index < got.rows; ++index) {
    if (!held[index]) down.add_row(got, index, nullptr);
  }
  // Reading it checks its padding.
  if (layer_.shape.x_padding.gap > 0) scratch_.read();

  const auto describe = [&](int index) { return describe_choice(index); };
  return result_of(up.report("ExpertsUp", describe) + down.report("ExpertsDown", describe));
}

}  // namespace lockstep
