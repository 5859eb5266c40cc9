#pragma once

#include <algorithm>

#include "kernels/dispatch_ops.h"

// Where the ops of dispatch_ops.h put things, for every backend. They differ only in how they copy.

namespace lockstep {

// How many of a token's first `count` choices are among `experts`.
constexpr int choices_among(const ExpertChoice* choices, int count, Range experts) {
  int found = 0;
  for (int i = 0; i < count; ++i) {
    found += experts.begin <= choices[i].expert && choices[i].expert < experts.end;
  }
  return found;
}

// CountRecords for one token, given what the tokens before it send to the set.
constexpr void place_token(const Dispatch& dispatch, int set, int token, Traffic before) {
  const ExpertChoices& choices = dispatch.choices;
  for (int i = 0; i < choices.chosen; ++i) {
    if (choices_among(choices.of(token) + i, 1, dispatch.sets[set]) == 0) continue;
    dispatch.places[token * choices.chosen + i] = before;
    ++before.outputs;
  }
}

struct Posting {
  int row = -1;     // for PackRecords::rows
  int record = -1;  // of PackRecords::out, if the choice is its token's first in the set
  RecordHeader header;
};

constexpr Posting posting_of(const PackRecords& op, int index) {
  const ExpertChoices& choices = op.dispatch.choices;
  Posting posting;
  const int set = op.dispatch.sets.find(choices.at(index).expert);
  if (set < 0) return posting;
  const Traffic place = op.dispatch.places[index];
  if (place.outputs < op.replies.size(set)) posting.row = op.replies.begin(set) + place.outputs;
  const int earlier = choices_among(choices.of(index / choices.chosen), index % choices.chosen,
                                    op.dispatch.sets[set]);
  if (earlier == 0 && place.records < op.messages.size(set)) {
    posting.record = op.messages.begin(set) + place.records;
    posting.header = {op.dispatch.sizes[set], place.outputs};
  }
  return posting;
}

// The part of PackRecords that belongs to no token.
constexpr void seal_message(const PackRecords& op, int set) {
  const int records = std::min(op.dispatch.sizes[set].records, op.messages.size(set));
  if (records == 0) op.out.header(op.messages.begin(set)) = {};
  op.filled[set] = op.out.message_bytes(records);
}

constexpr void admit_record(const AdmitRecords& op, int record) {
  const int owner = op.messages.find(record);
  const int first = op.messages.begin(owner);
  const Traffic message = op.records.header(first).message;
  if (record == first) op.filled[owner] = message.outputs * op.output_bytes;
  if (record - first < message.records) return;
  for (int i = 0; i < op.records.chosen; ++i) op.records.choices().of(record)[i] = {};
}

// The row of PackOutputs::out for a choice, or -1.
constexpr int reply_row(const PackOutputs& op, int index) {
  const int record = index / op.records.chosen;
  const int turn = index % op.records.chosen;
  const ExpertChoice* const choices = op.records.choices().of(record);
  if (choices_among(choices + turn, 1, op.held) == 0) return -1;
  const int owner = op.messages.find(record);
  const int64_t row =
      int64_t{op.records.header(record).first_output} + choices_among(choices, turn, op.held);
  if (row < 0 || row >= op.replies.size(owner)) return -1;
  return op.replies.begin(owner) + static_cast<int>(row);
}

struct RowCopy {
  std::byte* target = nullptr;
  const std::byte* source = nullptr;
  int64_t bytes = 0;
};

constexpr RowCopy row_copy(Tensor target, int target_row, ConstTensor source, int source_row) {
  return {target.data + target_row * target.row_bytes(),
          source.data + source_row * source.row_bytes(), bytes_of(source.dtype, source.columns)};
}

constexpr int sharers_of(const JoinSlices& op) { return op.columns.count() / op.replies.count(); }

// One sharer's part of one row.
constexpr RowCopy slice_copy(const JoinSlices& op, int row, int sharer) {
  const int set = op.replies.find(row);
  const int rank = set * sharers_of(op) + sharer;
  const int64_t first_column = op.columns.begin(rank) - int64_t{set} * op.out.columns;
  const int64_t width = op.columns.size(rank);
  const int64_t first_row = op.replies.begin(set);
  const int64_t reply = first_row * op.out.columns + op.replies.size(set) * first_column;
  const int size = size_of(op.out.dtype);
  return {op.out.data + row * op.out.row_bytes() + first_column * size,
          op.slices + (reply + (row - first_row) * width) * size, width * size};
}

}  // namespace lockstep
