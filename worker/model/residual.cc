#include "worker/model/residual.h"

namespace lockstep {

Residual::Residual(const ModelSpec& spec, Backend& backend)
    : backend_(backend), spec_(spec.streams), epsilon_(spec.norm_epsilon) {}

Status Residual::reserve(Tensor x, Arena& arena) {
  x_ = x;
  LS_ASSIGN(sum_, arena.aligned(x.dtype, x.rows, x.columns));
  if (!spec_) return {};
  LS_ASSIGN(streams_, arena.aligned(x.dtype, x.rows, spec_->count * x.columns));
  LS_ASSIGN(mixes_, arena.dense(DType::kF32, x.rows, StreamShape{spec_->count}.mixes()));
  return {};
}

AddNorm Residual::join(const Junction& junction, const Step& step) const {
  const Tensor x = x_.first_rows(step.tokens);
  AddNorm norm{
      .residual = sum_.first_rows(x.rows), .weight = junction.norm, .epsilon = epsilon_, .out = x};
  if (spec_) {
    backend_.run(MixStreams{.shape = {spec_->count, x.columns, spec_->iterations},
                            .stage = junction.stage,
                            .x = x,
                            .streams = streams_.first_rows(x.rows),
                            .mixes = mixes_.first_rows(x.rows),
                            .weights = junction.streams,
                            .epsilon = spec_->epsilon,
                            .norm_epsilon = epsilon_,
                            .scratch = step.groups.front().scratch,
                            .out = norm.residual});
  } else if (junction.stage != StreamStage::kFirst) {
    norm.x = x;
  }
  return norm;
}

}  // namespace lockstep
