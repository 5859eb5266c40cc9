// What Backend checks of the ops in dispatch_ops.h.

#include "kernels/backend.h"
#include "kernels/shape_check.h"

namespace lockstep {
namespace {

bool has_choices(const Dispatch& dispatch) {
  const ExpertChoices& choices = dispatch.choices;
  LS_CHECK(choices.chosen > 0 && choices.chosen <= kMaxChosenExperts);
  LS_CHECK(choices.stride >= choices.chosen && dispatch.sets.count() > 0);
  LS_CHECK(dispatch.places && dispatch.sizes);
  return choices.tokens > 0;
}

bool has_records(const Records& records, const Runs& messages, DType activations) {
  LS_CHECK(records.chosen > 0 && records.chosen <= kMaxChosenExperts);
  LS_CHECK(records.dtype == activations && records.count == messages.total());
  return records.count > 0;
}

}  // namespace

bool Backend::has_work(const CountRecords& op, DType) { return has_choices(op.dispatch); }

bool Backend::has_work(const PackRecords& op, DType activations) {
  if (!has_choices(op.dispatch)) return false;
  const int sets = op.dispatch.sets.count();
  LS_CHECK(op.messages.count() == sets && op.replies.count() == sets);
  for (int set = 0; set < sets; ++set) LS_CHECK(op.messages.size(set) > 0);
  LS_CHECK(is(op.x, activations, op.dispatch.choices.tokens, op.out.columns));
  LS_CHECK(op.out.chosen == op.dispatch.choices.chosen && op.rows && op.filled);
  return has_records(op.out, op.messages, activations);
}

bool Backend::has_work(const AdmitRecords& op, DType activations) {
  LS_CHECK(op.filled);
  return has_records(op.records, op.messages, activations);
}

bool Backend::has_work(const PackOutputs& op, DType activations) {
  LS_CHECK(op.replies.count() == op.messages.count());
  LS_CHECK(is(op.outputs, activations, op.records.choices().count(), op.out.columns));
  LS_CHECK(is(op.out, activations, op.replies.total(), op.out.columns));
  return has_records(op.records, op.messages, activations) && op.out.rows > 0;
}

bool Backend::has_work(const JoinSlices& op, DType activations) {
  const int sets = op.replies.count();
  LS_CHECK(sets > 0 && op.columns.count() % sets == 0);
  const int sharers = op.columns.count() / sets;
  for (int set = 0; set <= sets; ++set) {
    LS_CHECK(op.columns.begin(set * sharers) == set * op.out.columns);
  }
  LS_CHECK(is(op.out, activations, op.replies.total(), op.out.columns));
  return op.out.rows > 0;
}

}  // namespace lockstep
