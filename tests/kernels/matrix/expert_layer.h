#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tests/kernels/matrix/choices.h"
#include "tests/kernels/matrix/weight.h"

// ExpertsUp and ExpertsDown, held to the bits of Matmul and SwiGlu on the same device.

namespace lockstep {

struct ExpertShape {
  int outputs;
  int inputs;
  bool gated = true;
  Padding x_padding = kDense;
  Padding out_padding = kDense;
  bool spare_rows = false;  // between matrices, beyond what the type needs
  // Down takes up's output, as in a model. Otherwise it has up's shape, and an input of its own.
  bool chained = false;
  Gating gating;
};

// Random matrices for `held` experts. The rows between them are NaN.
class ExpertWeight {
 public:
  ExpertWeight(Backend& backend, DType type, int held, int outputs, int inputs, bool spare_rows,
               uint64_t seed);

  const ExpertMatrix& matrix() const { return matrix_; }
  // What Matmul must be given to have the bits of one expert.
  ConstTensor reference(int expert) const;

 private:
  void fill_on_host(Backend& backend, uint64_t seed);
  void fill_on_device(Backend& backend, uint64_t seed);

  ExpertMatrix matrix_;
  std::optional<DeviceWeight> stored_;
  std::optional<DeviceWeight> dequantised_;
  std::optional<Buffer> filled_;
};

struct ExpertLayer {
  ExpertLayer(Backend& backend, DType type, const ExpertShape& shape, int held);

  std::string name() const;

  Backend& backend;
  ExpertShape shape;
  ExpertWeight up;
  ExpertWeight gate;
  ExpertWeight down;
};

// The operands of one batch.
class ExpertRun {
 public:
  ExpertRun(const ExpertLayer& layer, const ChoiceCase& c);

  // Sets the choices, and makes every output NaN.
  void choose(const Choices& choices);
  // Queues GroupChoices and both matmuls, with no wait between them.
  void queue() const;
  // Says how many outputs differ, and whose the first is.
  testing::AssertionResult has_the_bits_of_matmul() const;
  // All that can be asked of garbage: outputs of other choices, and padding, are left alone.
  testing::AssertionResult stayed_in_bounds() const;

 private:
  DeviceMatrix blank(int rows, int columns, Padding padding = kDense) const;
  ConstTensor down_input() const;
  void multiply(ConstTensor grouped, const ExpertWeight& weight, Tensor out) const;
  Matrix expected_up() const;
  Matrix expected_down() const;
  std::string describe_choice(int index) const;

  const ExpertLayer& layer_;
  Backend& backend_;
  ChoiceCase case_;
  DeviceBatch batch_;
  DeviceMatrix x_;
  DeviceMatrix scratch_;
  DeviceMatrix down_x_;
  // Each has a row more than the op is given.
  DeviceMatrix up_out_;
  DeviceMatrix down_out_;

  Choices choices_;
  std::vector<std::vector<int32_t>> by_expert_;
  std::vector<int32_t> choice_of_row_;
};

}  // namespace lockstep
