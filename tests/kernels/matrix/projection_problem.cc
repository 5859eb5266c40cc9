#include "tests/kernels/matrix/projection_problem.h"

namespace lockstep {

ProjectionProblem::ProjectionProblem(const LatentShape& shape, DType type, DType weight_type,
                                     int tokens, Pairing pairing, Scales scales)
    : shape(shape),
      type(type),
      weight(random_weight(weight_type, shape.heads * (shape.plain + shape.value), shape.latent, 1,
                           scales)),
      rotary(shape.rotary, pairing, tokens, 2),
      q(random_matrix(tokens, shape.heads * (shape.plain + shape.rotary), type, 3)),
      latents(random_matrix(tokens, shape.heads * shape.latent, type, 4)) {}

ProjectionProblem ProjectionProblem::slice(Range heads) const {
  ProjectionProblem part = *this;
  const Range rows = heads.scaled(shape.plain + shape.value);
  part.shape.heads = static_cast<int>(heads.size());
  part.weight.rows = static_cast<int>(rows.size());
  part.weight.bytes.assign(weight[rows.begin], weight[rows.end]);
  part.q = q.slice_columns(heads.scaled(shape.plain + shape.rotary));
  part.latents = latents.slice_columns(heads.scaled(shape.latent));
  return part;
}

Matrix ProjectionProblem::run(Backend& backend, Range tokens) const {
  const auto count = static_cast<int>(tokens.size());
  const DeviceWeight device_weight(backend, weight);
  const DeviceRotary device_rotary(backend, rotary, tokens);
  const DeviceMatrix queries(backend, q.slice_rows(tokens), type, kStrided);
  const DeviceMatrix x(backend, latents.slice_rows(tokens), type, kStrided);
  const DeviceMatrix absorbed(backend, Matrix(count, shape.heads * shape.row()), type, kStrided);
  const DeviceMatrix expanded(backend, Matrix(count, shape.heads * shape.value), type, kStrided);
  const LatentProjections projections{shape, device_weight.tensor()};
  backend.run(
      AbsorbQueries{projections, queries.tensor(), device_rotary.view(), absorbed.tensor()});
  backend.run(ExpandValues{projections, x.tensor(), expanded.tensor()});
  return side_by_side(absorbed.read(), expanded.read());
}

testing::AssertionResult ProjectionProblem::matches(const Matrix& got, int step) const {
  const Matrix weights = weight.values(type);
  Comparison absorbed, expanded;
  for (int t = 0; t < got.rows; t += step) {
    for (int h = 0; h < shape.heads; ++h) {
      const int first_row = h * (shape.plain + shape.value);
      const float* const head = q[t] + h * (shape.plain + shape.rotary);
      std::vector<Estimate> keys(shape.latent), values(shape.value);
      for (int c = 0; c < shape.latent; ++c) {
        keys[c] = dot_product(head, weights[first_row] + c, shape.plain, shape.latent);
      }
      for (int v = 0; v < shape.value; ++v) {
        values[v] = dot_product(latents[t] + h * shape.latent, weights[first_row + shape.plain + v],
                                shape.latent);
      }
      std::vector<Estimate> turned = exactly(head + shape.plain, shape.rotary);
      rotary.turn(t, turned);
      compare_rounded(got, t, h * shape.row(), keys, type, absorbed);
      compare_rounded(got, t, h * shape.row() + shape.latent, turned, type, absorbed);
      compare_rounded(got, t, shape.heads * shape.row() + h * shape.value, values, type, expanded);
    }
  }
  if (!absorbed.result()) return absorbed.result() << ", in AbsorbQueries";
  return expanded.result() << ", in ExpandValues";
}

}  // namespace lockstep
