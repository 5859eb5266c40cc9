#include "kernels/cpu/dispatch.h"

#include <algorithm>
#include <cstring>

#include "kernels/dispatch_rule.h"

namespace lockstep::cpu {
namespace {

void copy(const RowCopy& row) { std::memcpy(row.target, row.source, row.bytes); }

}  // namespace

void count_records(const CountRecords& op) {
  const Dispatch& dispatch = op.dispatch;
  const ExpertChoices& choices = dispatch.choices;
  for (int set = 0; set < dispatch.sets.count(); ++set) {
    Traffic total;
    for (int token = 0; token < choices.tokens; ++token) {
      place_token(dispatch, set, token, total);
      const int outputs = choices_among(choices.of(token), choices.chosen, dispatch.sets[set]);
      total.records += outputs > 0;
      total.outputs += outputs;
    }
    dispatch.sizes[set] = total;
  }
}

void pack_records(const PackRecords& op) {
  const ExpertChoices& choices = op.dispatch.choices;
  for (int set = 0; set < op.messages.count(); ++set) seal_message(op, set);
  for (int index = 0; index < choices.count(); ++index) {
    const Posting posting = posting_of(op, index);
    op.rows[index] = posting.row;
    if (posting.record < 0) continue;
    const int token = index / choices.chosen;
    op.out.header(posting.record) = posting.header;
    std::copy_n(choices.of(token), choices.chosen, op.out.choices().of(posting.record));
    copy(row_copy(op.out.x(), posting.record, op.x, token));
  }
}

void admit_records(const AdmitRecords& op) {
  for (int record = 0; record < op.records.count; ++record) admit_record(op, record);
}

void pack_outputs(const PackOutputs& op) {
  for (int index = 0; index < op.outputs.rows; ++index) {
    if (const int row = reply_row(op, index); row >= 0) {
      copy(row_copy(op.out, row, op.outputs, index));
    }
  }
}

void join_slices(const JoinSlices& op) {
  for (int row = 0; row < op.out.rows; ++row) {
    for (int sharer = 0; sharer < sharers_of(op); ++sharer) copy(slice_copy(op, row, sharer));
  }
}

}  // namespace lockstep::cpu
