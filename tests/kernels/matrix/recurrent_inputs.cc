#include "tests/kernels/matrix/recurrent_inputs.h"

#include <fmt/core.h>

namespace lockstep {
namespace {

Matrix decay_inputs(const RecurrentCase& layer, DType type, int tokens) {
  const int heads = layer.shape.heads;
  Matrix a = random_matrix(tokens, heads, type, 6, 5, 2);
  const Matrix slow = layer.decay == Decay::kSoftplus
                          ? random_matrix(tokens, heads, type, 6, 3, -5)
                          : random_matrix(tokens, heads, type, 6, 60, -65);
  for (int t = 0; t < tokens; ++t) {
    for (int h = 0; h < heads; h += 2) a[t][h] = slow[t][h];
  }
  return a;
}

Matrix mixing_inputs(const RecurrentShape& shape, DType type, int tokens, uint64_t seed) {
  return random_matrix(tokens, shape.rank * shape.groups * shape.state, type, seed);
}

Matrix head_weights(const RecurrentShape& shape, int count, uint64_t seed, float spread,
                    float centre = 0) {
  return random_matrix(shape.heads, count, DType::kF32, seed, spread, centre);
}

}  // namespace

std::string RecurrentCase::name() const {
  return fmt::format("{} heads of {} from {}, state {}, rank {}, {} angles, chunks of {}",
                     shape.heads, shape.head_dim, shape.first_head, shape.state, shape.rank,
                     shape.angles, shape.chunk);
}

RecurrentInputs::RecurrentInputs(const RecurrentCase& layer, DType type, int tokens)
    : layer(layer),
      type(type),
      z(random_matrix(tokens, layer.shape.heads * layer.shape.head_dim, type, 1, 2)),
      x(random_matrix(tokens, z.columns, type, 2)),
      b(mixing_inputs(layer.shape, type, tokens, 3)),
      c(mixing_inputs(layer.shape, type, tokens, 4)),
      dt(random_matrix(tokens, layer.shape.heads, type, 5, 1.5f)),
      a(decay_inputs(layer, type, tokens)),
      trap(random_matrix(tokens, layer.shape.heads, type, 7, 2)),
      angles(random_matrix(tokens, layer.shape.angles, type, 8, 1.5f)),
      b_norm(random_matrix(1, layer.shape.state, DType::kF32, 9, 0.5f, 1)),
      c_norm(random_matrix(1, layer.shape.state, DType::kF32, 10, 0.5f, 1)),
      dt_bias(head_weights(layer.shape, 1, 11, 0.5f, -1.5f)),
      skip(head_weights(layer.shape, 1, 12, 2, 4)),
      b_bias(head_weights(layer.shape, layer.shape.rank * layer.shape.state, 13, 1)),
      c_bias(head_weights(layer.shape, b_bias.columns, 14, 1)),
      mimo_x(head_weights(layer.shape, layer.shape.rank * layer.shape.head_dim, 15, 1, 0.5f)),
      mimo_z(head_weights(layer.shape, mimo_x.columns, 16, 1, 0.5f)),
      mimo_out(head_weights(layer.shape, mimo_x.columns, 17, 1, 0.5f)),
      out_norm(head_weights(layer.shape, layer.shape.head_dim, 18, 0.5f, 1)) {}

RecurrentInputs RecurrentInputs::of_heads(Range heads) const {
  RecurrentInputs part = *this;
  part.layer.shape.first_head += static_cast<int>(heads.begin);
  part.layer.shape.heads = static_cast<int>(heads.size());
  for (Matrix* all : {&part.z, &part.x})
    *all = all->slice_columns(heads.scaled(layer.shape.head_dim));
  for (Matrix* all : {&part.dt, &part.a, &part.trap}) *all = all->slice_columns(heads);
  for (Matrix* all : {&part.dt_bias, &part.skip, &part.b_bias, &part.c_bias, &part.mimo_x,
                      &part.mimo_z, &part.mimo_out, &part.out_norm}) {
    *all = all->slice_rows(heads);
  }
  return part;
}

RecurrentMemory RecurrentMemory::of_heads(const RecurrentShape& shape, Range heads) const {
  return {out.slice_columns(heads.scaled(shape.head_dim)),
          states.slice_columns(heads.scaled(shape.head_floats()))};
}

testing::AssertionResult same_bits(const RecurrentMemory& got, const RecurrentMemory& expected) {
  testing::AssertionResult same = same_bits(got.out, expected.out);
  if (!same) return same << " in the output";
  return same_bits(got.states, expected.states) << " in the states";
}

}  // namespace lockstep
