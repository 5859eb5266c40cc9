#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/choices.h"

namespace lockstep {
namespace {

constexpr uint8_t kUnwritten = 0x5a;

Runs runs_of(const std::vector<int>& sizes) {
  Runs runs;
  for (const int size : sizes) runs.add(size);
  return runs;
}

bool among(Range experts, const ExpertChoice& choice) {
  return experts.begin <= choice.expert && choice.expert < experts.end;
}

void copy_row(Matrix& target, int64_t target_row, const Matrix& source, int64_t source_row) {
  std::copy_n(source[source_row], source.columns, target[target_row]);
}

// What an owner has for one set, by the definition in dispatch_ops.h.
struct Message {
  Message(const Choices& choices, int chosen, Range experts) {
    for (int index = 0; index < std::ssize(choices); ++index) {
      if (!among(experts, choices[index])) continue;
      if (tokens.empty() || tokens.back() != index / chosen) {
        tokens.push_back(index / chosen);
        first_outputs.push_back(static_cast<int>(outputs.size()));
      }
      outputs.push_back(index);
    }
  }

  Traffic size() const {
    return {static_cast<int>(tokens.size()), static_cast<int>(outputs.size())};
  }

  std::vector<int> tokens, first_outputs;  // of each record
  std::vector<int> outputs;                // the index of each row of the reply
};

// Records on the host, with one more after them that nothing should write.
struct HostRecords {
  HostRecords(int count, int chosen, DType type, int columns)
      : view{nullptr, count, chosen, type, columns}, bytes((count + 1) * view.pitch(), kUnwritten) {
    view.data = reinterpret_cast<std::byte*>(bytes.data());
  }

  void write(int first, const Message& message, const Choices& choices, const Matrix& x) const {
    view.header(first).message = message.size();
    if (message.tokens.empty()) view.header(first).first_output = 0;
    for (int i = 0; i < std::ssize(message.tokens); ++i) {
      const int64_t token = message.tokens[i];
      view.header(first + i).message = message.size();
      view.header(first + i).first_output = message.first_outputs[i];
      std::copy_n(&choices[token * view.chosen], view.chosen, view.choices().of(first + i));
      convert(DType::kF32, x[token], view.dtype, view.at(first + i) + view.x_offset(), x.columns);
    }
  }

  // A header's padding may hold anything.
  void clear_padding() const {
    constexpr size_t kUsed = offsetof(RecordHeader, first_output) + sizeof(int32_t);
    for (int i = 0; i < view.count; ++i) {
      std::memset(view.at(i) + kUsed, 0, sizeof(RecordHeader) - kUsed);
    }
  }

  Records in(const DeviceArray<uint8_t>& memory) const {
    Records records = view;
    records.data = reinterpret_cast<std::byte*>(memory.data());
    return records;
  }

  Records view;
  std::vector<uint8_t> bytes;
};

struct Case {
  ChoiceCase choices;
  std::vector<int> sets;
  int columns;
  Padding padding;
};

const Case kCases[] = {
    {{1, 1, 2}, {1, 1}, 8, kDense},
    {{5, 3, 12}, {7, 1, 4}, 67, kMisaligned},
    {{37, 8, 128, Spread::kSame}, {32, 32, 32, 32}, 2056, kStrided},
    {{1100, 16, 64, Spread::kSkewed}, {61, 3}, 16, kDense},
    {{40, 2, 128}, std::vector(kMaxDispatchRanks, 1), 24, kDense},
    {{90, 4, 20, Spread::kGarbage}, {5, 9, 6}, 64, kStrided},
};

class DispatchOps : public OnEachDevice {
 protected:
  DType type() { return backend().traits().activations; }

  template <class T>
  DeviceArray<T> array(int64_t count, T value = {}) {
    return {backend(), std::vector<T>(count, value)};
  }

  void expect_packed(const Case& c, bool exact);
};
LS_ON_EACH_DEVICE(DispatchOps);

void DispatchOps::expect_packed(const Case& c, bool exact) {
  const auto [tokens, chosen] = std::pair(c.choices.tokens, c.choices.chosen);
  const Choices choices = random_choices(c.choices);
  const Matrix x = random_matrix(tokens, c.columns, type(), 1);
  const Runs sets = runs_of(c.sets);
  std::vector<Message> messages;
  Runs outbox;
  Runs replies;
  for (int set = 0; set < sets.count(); ++set) {
    const Traffic size = messages.emplace_back(choices, chosen, sets[set]).size();
    outbox.add(exact ? std::max(size.records, 1) : tokens);
    replies.add(exact ? size.outputs : tokens * chosen);
  }

  HostRecords expected(outbox.total(), chosen, type(), c.columns);
  const DeviceArray<uint8_t> out(backend(), expected.bytes);
  const DeviceChoices device_choices(backend(), choices, chosen, 1);
  const DeviceMatrix device_x(backend(), x, type(), c.padding);
  const auto places = array<Traffic>(c.choices.count());
  const auto sizes = array<Traffic>(sets.count(), {7, 7});
  const auto rows = array<int32_t>(c.choices.count(), 7);
  const auto filled = array<int64_t>(sets.count());
  const Dispatch dispatch{device_choices.view(), sets, places.data(), sizes.data()};
  backend().run(CountRecords{dispatch});
  backend().run(PackRecords{dispatch, device_x.tensor(), outbox, replies, expected.in(out),
                            rows.data(), filled.data()});

  std::vector<Traffic> expected_sizes;
  std::vector<int64_t> expected_filled;
  std::vector<int32_t> expected_rows(c.choices.count(), -1);
  for (int set = 0; set < sets.count(); ++set) {
    const Message& message = messages[set];
    expected.write(outbox.begin(set), message, choices, x);
    expected_sizes.push_back(message.size());
    expected_filled.push_back(expected.view.message_bytes(message.size().records));
    for (int row = replies.begin(set); const int index : message.outputs) {
      expected_rows[index] = row++;
    }
  }
  EXPECT_TRUE(sizes.read() == expected_sizes);
  EXPECT_EQ(filled.read(), expected_filled);
  EXPECT_EQ(rows.read(), expected_rows);
  HostRecords got(outbox.total(), chosen, type(), c.columns);
  std::ranges::copy(out.read(), got.bytes.begin());
  got.clear_padding();
  expected.clear_padding();
  EXPECT_TRUE(got.bytes == expected.bytes);
}

TEST_P(DispatchOps, AMessageHasOneRecordForEachTokenThatNeedsItsSet) {
  for (const Case& c : kCases) {
    for (const bool exact : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, exact {}", c.choices.name(), exact));
      expect_packed(c, exact);
    }
  }
}

// Owner 0 has the case's tokens, owner 1 has none, owner 2 has some that chose nothing, and owner 3
// is as owner 0. The room after each message holds records of an earlier round.
TEST_P(DispatchOps, AReplyHasTheOutputsOfItsMessageInOrder) {
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.choices.name());
    const auto [tokens, chosen] = std::pair(c.choices.tokens, c.choices.chosen);
    const Choices choices = random_choices(c.choices);
    const Matrix x = random_matrix(tokens, c.columns, type(), 1);
    const Range held = runs_of(c.sets)[1];
    const Message message(choices, chosen, held);
    const Runs inbox = runs_of({tokens, 0, 3, tokens});
    const Runs replies = runs_of({message.size().outputs, 0, 2, tokens * chosen});
    const HostRecords records(inbox.total(), chosen, type(), c.columns);
    for (int index = 0; index < inbox.total() * chosen; ++index) {
      records.view.header(index / chosen) = {};
      records.view.choices().at(index).expert = static_cast<int>(held.begin);
    }
    for (const int owner : {0, 3}) records.write(inbox.begin(owner), message, choices, x);

    const Matrix outputs = random_matrix(inbox.total() * chosen, c.columns, type(), 2);
    Matrix expected(replies.total(), c.columns);
    const DeviceArray<uint8_t> memory(backend(), records.bytes);
    const DeviceMatrix device_outputs(backend(), outputs, type(), c.padding);
    const DeviceMatrix out(backend(), expected, type());
    const auto filled = array<int64_t>(inbox.count(), -1);
    backend().run(AdmitRecords{records.in(memory), inbox, 10, filled.data()});
    backend().run(PackOutputs{records.in(memory), inbox, replies, held, device_outputs.tensor(),
                              out.tensor()});

    for (const int owner : {0, 3}) {
      for (int row = replies.begin(owner); const int index : message.outputs) {
        const int64_t record =
            std::ranges::lower_bound(message.tokens, index / chosen) - message.tokens.begin();
        copy_row(expected, row++, outputs, (inbox.begin(owner) + record) * chosen + index % chosen);
      }
    }
    EXPECT_TRUE(same_bits(out.read(), expected));
    const int64_t bytes = int64_t{10} * message.size().outputs;
    EXPECT_EQ(filled.read(), (std::vector<int64_t>{bytes, -1, 0, bytes}));
  }
}

TEST_P(DispatchOps, GarbageRecordsWriteOnlyWithinTheirOwnersReply) {
  constexpr int kChosen = 4;
  constexpr int kColumns = 40;
  const Runs inbox = runs_of({50, 0, 70});
  const Runs replies = runs_of({9, 30, 11});
  for (const uint64_t seed : {1, 2, 3}) {
    HostRecords records(inbox.total(), kChosen, type(), kColumns);
    constexpr int32_t kWords[] = {0, 1, 2, 3, 8, 10, 45, -1, -3, INT32_MAX, INT32_MIN};
    for (size_t at = 0; at < records.bytes.size(); at += sizeof(int32_t)) {
      std::memcpy(&records.bytes[at], &kWords[random_bits(seed, at) % std::size(kWords)], 4);
    }
    records.view.header(0).message.records = INT32_MAX;
    const DeviceArray<uint8_t> memory(backend(), records.bytes);
    const DeviceMatrix outputs(backend(),
                               random_matrix(inbox.total() * kChosen, kColumns, type(), 2), type());
    const DeviceMatrix out(backend(), Matrix(replies.total() + 2, kColumns), type());
    const auto filled = array<int64_t>(inbox.count());
    backend().run(AdmitRecords{records.in(memory), inbox, 80, filled.data()});
    backend().run(PackOutputs{records.in(memory), inbox, replies, Range{0, 9}, outputs.tensor(),
                              out.tensor().slice_rows({1, replies.total() + 1})});
    const Matrix got = out.read();
    for (const Range rows : {Range{0, 1}, Range{10, 40}, Range{51, 52}}) {
      EXPECT_TRUE(same_bits(got.slice_rows(rows), Matrix(static_cast<int>(rows.size()), kColumns)));
    }
  }
}

TEST_P(DispatchOps, SlicesJoinWhereverEachSetCutsItsColumns) {
  constexpr int kColumns = 96;
  const Runs replies = runs_of({3, 0, 41});
  const Runs columns = runs_of({32, 48, 16, 32, 32, 32, 5, 90, 1});
  const Matrix expected = random_matrix(replies.total(), kColumns, type(), 1);
  Matrix slices(1, replies.total() * kColumns);
  auto next = slices.values.begin();
  for (int rank = 0; rank < columns.count(); ++rank) {
    const int first = columns.begin(rank) % kColumns;
    const Matrix reply =
        expected.slice_rows(replies[rank / 3]).slice_columns({first, first + columns.size(rank)});
    next = std::ranges::copy(reply.values, next).out;
  }
  const DeviceMatrix device_slices(backend(), slices, type());
  const DeviceMatrix out(backend(), Matrix(expected.rows, kColumns), type(), kStrided);
  backend().run(JoinSlices{device_slices.tensor().data, replies, columns, out.tensor()});
  EXPECT_TRUE(same_bits(out.read(), expected));
}

}  // namespace
}  // namespace lockstep
