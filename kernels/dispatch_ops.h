#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/expert_ops.h"

// The operations that carry tokens to the ranks that hold their experts, and the outputs back.
// ops.h says what holds for all ops. They only move bits.
//
//   the owner    CountRecords   choices -> the size of the message for each set of experts
//                PackRecords    tokens -> those messages
//   the holder   AdmitRecords   every owner's message -> one batch
//                PackOutputs    ExpertsDown's rows -> a reply to each owner
//   the owner    JoinSlices     replies in column slices -> whole rows
//
// A message has a record for each token that chose one of the set's experts, by token. A reply has
// a row for each such choice, by index. Whatever choices and records hold, as after an aborted
// exchange, no op reads or writes out of bounds.

namespace lockstep {

inline constexpr int kMaxDispatchRanks = 128;

// Consecutive runs from zero, any of which may be empty. Kernels take it by value.
class Runs {
 public:
  void add(int64_t size) {
    LS_CHECK(count_ < kMaxDispatchRanks && size >= 0);
    borders_[count_ + 1] = static_cast<int32_t>(borders_[count_] + size);
    ++count_;
  }

  constexpr int count() const { return count_; }
  constexpr int total() const { return borders_[count_]; }
  constexpr int begin(int run) const { return borders_[run]; }
  constexpr int size(int run) const { return borders_[run + 1] - borders_[run]; }
  constexpr Range operator[](int run) const { return {borders_[run], borders_[run + 1]}; }

  // The run that has `value`, or -1.
  constexpr int find(int value) const {
    if (value < 0 || value >= total()) return -1;
    int run = 0;
    for (int end = count_; end - run > 1;) {
      const int middle = (run + end) / 2;
      (borders_[middle] <= value ? run : end) = middle;
    }
    return run;
  }

 private:
  int count_ = 0;
  int32_t borders_[kMaxDispatchRanks + 1] = {};
};

// A size of, or a place in, a message and its reply.
struct alignas(8) Traffic {
  int32_t records = 0;
  int32_t outputs = 0;

  bool operator==(const Traffic&) const = default;
};

struct alignas(16) RecordHeader {
  Traffic message;           // a message without records is just this header
  int32_t first_output = 0;  // the row of the reply for this record's first choice in the set
};

// A view of records. Each is a header, all of the token's choices, and its activation.
struct Records {
  std::byte* data = nullptr;  // on 16 bytes
  int count = 0;
  int chosen = 0;
  DType dtype = DType::kF32;
  int columns = 0;

  constexpr int64_t x_offset() const {
    return round_up(int64_t{sizeof(RecordHeader)} + chosen * int64_t{sizeof(ExpertChoice)}, 16);
  }
  constexpr int64_t pitch() const { return x_offset() + round_up(bytes_of(dtype, columns), 16); }
  constexpr int64_t message_bytes(int records) const {
    return records > 0 ? records * pitch() : int64_t{sizeof(RecordHeader)};
  }

  constexpr std::byte* at(int record) const { return data + record * pitch(); }
  constexpr RecordHeader& header(int record) const {
    return *static_cast<RecordHeader*>(static_cast<void*>(at(record)));
  }
  constexpr ExpertChoices choices() const {
    return {static_cast<ExpertChoice*>(static_cast<void*>(data + sizeof(RecordHeader))), count,
            chosen, pitch() / int64_t{sizeof(ExpertChoice)}};
  }
  constexpr Tensor x() const {
    return {data + x_offset(), dtype, count, columns, pitch() / size_of(dtype)};
  }
};

// An owner's choices, sorted by set.
struct Dispatch {
  ExpertChoices choices;
  Runs sets;                  // of the layer's experts
  Traffic* places = nullptr;  // [choices]: its record and its output, if its expert is in a set
  Traffic* sizes = nullptr;   // [sets]
};

// Fills `places` and `sizes`.
struct CountRecords {
  Dispatch dispatch;
};

// Writes each set's message at the start of its run of `out`. What does not fit is left out.
struct PackRecords {
  Dispatch dispatch;  // after CountRecords
  ConstTensor x;      // [tokens, columns]
  Runs messages;      // of `out`, one for each set; none is empty
  Runs replies;       // of the rows in which the replies will arrive, likewise, but may be empty
  Records out;
  int32_t* rows = nullptr;    // [choices]: as CombineExperts takes them; -1 for no expert
  int64_t* filled = nullptr;  // [sets]: the bytes of each message
};

// Each owner's message is at the start of its run. The records after it are made to choose nothing.
struct AdmitRecords {
  Records records;
  Runs messages;              // one for each owner; an empty one has not even a header
  int64_t output_bytes = 0;   // of a row of a reply
  int64_t* filled = nullptr;  // [owners]: the bytes of the reply to each whose run is not empty
};

// Writes the reply to each owner at the start of its run of `out`. Other rows are left alone.
struct PackOutputs {
  Records records;  // after AdmitRecords
  Runs messages;
  Runs replies;
  Range held;
  ConstTensor outputs;  // [choices, columns], by index
  Tensor out;           // [replies.total(), columns]
};

// Each of a set's sharers has replied with some columns of the set's rows. A reply has no gaps
// between rows, and `slices` has the replies by rank, with no gaps either.
struct JoinSlices {
  const std::byte* slices = nullptr;
  Runs replies;  // of `out`, one for each set
  Runs columns;  // one for each rank, of which each set's sharers have out.columns together
  Tensor out;    // [replies.total(), columns]
};

}  // namespace lockstep
