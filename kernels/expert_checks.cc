// What Backend checks of the ops in expert_ops.h, and the parts of the fused ones.

#include "kernels/backend.h"
#include "kernels/shape_check.h"

namespace lockstep {
namespace {

void check_choices(const ExpertChoices& choices) {
  LS_CHECK(choices.chosen > 0 && choices.chosen <= kMaxChosenExperts);
  LS_CHECK(choices.stride >= choices.chosen);
}

bool has_choices(const ExpertBatch& batch) {
  check_choices(batch.choices);
  LS_CHECK(0 <= batch.held.begin && batch.held.begin < batch.held.end);
  LS_CHECK(batch.held.end <= batch.experts && batch.experts <= kMaxExperts && batch.order);
  return batch.choices.tokens > 0;
}

void check_matrix(const ExpertMatrix& matrix, const ExpertBatch& batch, int inputs) {
  LS_CHECK(0 < matrix.outputs && matrix.outputs <= matrix.pitch);
  LS_CHECK(matrix.weight.rows == batch.held.size() * matrix.pitch);
  LS_CHECK(matrix.weight.columns == inputs);
}

}  // namespace

bool Backend::has_work(const ChooseExperts& op, DType) {
  const RoutingRule& rule = op.rule;
  check_choices(op.out);
  LS_CHECK(op.out.chosen == rule.chosen && rule.experts <= kMaxExperts);
  LS_CHECK(0 < rule.chosen_groups && rule.chosen_groups <= rule.groups);
  LS_CHECK(rule.groups <= kMaxExpertGroups && rule.experts % rule.groups == 0);
  LS_CHECK(rule.groups == 1 || rule.experts >= 2 * rule.groups);
  LS_CHECK(rule.chosen <= rule.experts / rule.groups * rule.chosen_groups);
  LS_CHECK(is(op.logits, DType::kF32, op.out.tokens, rule.experts));
  LS_CHECK(!op.table.experts || (op.table.vocab > 0 && op.table.ids));
  return op.out.tokens > 0;
}

bool Backend::has_work(const GroupChoices& op, DType) { return has_choices(op.batch); }

bool Backend::has_work(const RouteTokens& op, DType activations) {
  LS_CHECK(op.router.x.data == op.norm.out.data && op.router.role == MatmulRole::kRouter);
  LS_CHECK(op.choose.logits.data == op.router.out.data);
  LS_CHECK(op.group.batch.choices.data == op.choose.out.data);
  LS_CHECK(op.group.batch.choices.tokens == op.norm.out.rows);
  return has_work(op.norm, activations) && has_work(op.router, activations) &&
         has_work(op.choose, activations) && has_work(op.group, activations);
}

void Backend::launch(const RouteTokens& op) {
  launch(op.norm);
  launch(op.router);
  launch(op.choose);
  launch(op.group);
}

bool Backend::has_work(const ExpertsUp& op, DType activations) {
  const ExpertChoices& choices = op.batch.choices;
  check_matrix(op.up, op.batch, op.x.columns);
  if (op.gate.weight) {
    check_matrix(op.gate, op.batch, op.x.columns);
    LS_CHECK(op.gate.weight.dtype == op.up.weight.dtype && op.gate.outputs == op.up.outputs);
  }
  LS_CHECK(is(op.x, activations, choices.tokens, op.x.columns));
  LS_CHECK(is(op.out, activations, choices.count(), op.up.outputs));
  LS_CHECK(is(op.scratch, activations, choices.count(), op.x.columns));
  return has_choices(op.batch);
}

bool Backend::has_work(const ExpertsDown& op, DType activations) {
  const int count = op.batch.choices.count();
  check_matrix(op.down, op.batch, op.x.columns);
  LS_CHECK(is(op.x, activations, count, op.x.columns));
  LS_CHECK(is(op.out, activations, count, op.down.outputs));
  return has_choices(op.batch);
}

bool Backend::has_work(const CombineExperts& op, DType activations) {
  check_choices(op.choices);
  const int columns = op.out.columns;
  LS_CHECK(is(op.out, activations, op.choices.tokens, columns));
  LS_CHECK(is(op.outputs, activations, op.rows ? op.outputs.rows : op.choices.count(), columns));
  LS_CHECK(!op.shared || is(op.shared, activations, op.out.rows, columns));
  return op.out.rows > 0;
}

bool Backend::has_work(const CombineNorm& op, DType activations) {
  LS_CHECK(op.norm.x.data == op.combine.out.data && op.norm.out.data == op.combine.out.data);
  LS_CHECK(op.norm.out.rows == op.combine.out.rows);
  LS_CHECK(op.norm.out.columns == op.combine.out.columns);
  return has_work(op.combine, activations) && has_work(op.norm, activations);
}

void Backend::launch(const CombineNorm& op) {
  launch(op.combine);
  launch(op.norm);
}

}  // namespace lockstep
