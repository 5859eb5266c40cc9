#include "checkpoint/pytorch/pickle_machine.h"

#include "checkpoint/pytorch/field_reader.h"

namespace lockstep {
namespace {

using Value = PickleObjects::Value;

// An instruction makes at most one value, so this bounds memory too. A tensor takes about 32.
constexpr int kMaxInstructions = 1 << 22;

// Named as in Python's pickletools.
enum class PickleOp : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kBuild = 'b',
  kGlobal = 'c',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class PickleMachine {
 public:
  explicit PickleMachine(std::string_view pickle) : size_(pickle.size()), input_(pickle) {}

  Result<std::vector<PickledTensor>> run() {
    for (int count = 0; count < kMaxInstructions; ++count) {
      const size_t at = size_ - input_.rest().size();
      const auto op = input_.number<PickleOp>();
      if (op == PickleOp::kStop) {
        if (stack_.size() != 1 || !marks_.empty()) return invalid("it must end with one object");
        return objects_.named_tensors(stack_[0]);
      }
      const Status done = execute(op);
      if (input_.overran()) return invalid("it is truncated");
      if (!done) return within(fmt::format("at byte {}", at), done.error());
    }
    return invalid("it has more than {} instructions, which is the limit", kMaxInstructions);
  }

 private:
  Status execute(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case kProto:
        return skip(1);
      case kFrame:
        return skip(8);
      case kMark:
        marks_.push_back(stack_.size());
        return {};
      case kNone:
      case kNewTrue:
      case kNewFalse:
        return push(PickleObjects::Ignored{});
      case kBinInt:
        return push(int64_t{input_.number<int32_t>()});
      case kBinInt1:
        return push(int64_t{input_.number<uint8_t>()});
      case kBinInt2:
        return push(int64_t{input_.number<uint16_t>()});
      case kLong1:
        return push_long(input_.bytes(input_.number<uint8_t>()));
      case kBinUnicode:
        return push(input_.bytes(input_.number<uint32_t>()));
      case kShortBinUnicode:
        return push(input_.bytes(input_.number<uint8_t>()));
      case kEmptyDict:
        return push(objects_.dict());
      case kEmptyTuple:
        return make_tuple(0);
      case kTuple1:
        return make_tuple(1);
      case kTuple2:
        return make_tuple(2);
      case kTuple3:
        return make_tuple(3);
      case kTuple:
        return close_mark().and_then([this](size_t count) { return make_tuple(count); });
      case kSetItem:
        return set_items(2);
      case kSetItems:
        return close_mark().and_then([this](size_t count) { return set_items(count); });
      case kBinPut:
        return remember(input_.number<uint8_t>());
      case kLongBinPut:
        return remember(input_.number<uint32_t>());
      case kMemoize:
        return remember(memo_.size());
      case kBinGet:
        return recall(input_.number<uint8_t>());
      case kLongBinGet:
        return recall(input_.number<uint32_t>());
      case kGlobal:
        return global_in_lines();
      case kStackGlobal:
        return global_on_stack();
      case kBinPersId:
        return load_storage();
      case kReduce:
        return reduce();
      case kBuild:
        return build();
      default:
        return invalid("the opcode {:#04x} is not one that a state_dict needs",
                       static_cast<int>(op));
    }
  }

  Status skip(int bytes) {
    input_.bytes(bytes);
    return {};
  }

  Status push(const Value& value) {
    stack_.push_back(value);
    return {};
  }

  // What lies below the latest mark is out of reach.
  Result<std::span<const Value>> top(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      return invalid("the stack has too few values");
    }
    return std::span(stack_).last(count);
  }

  Status replace_top(size_t count, const Result<Value>& made) {
    LS_TRY(made);
    stack_.resize(stack_.size() - count);
    return push(*made);
  }

  // Returns how many values came after it.
  Result<size_t> close_mark() {
    if (marks_.empty()) return invalid("there is no mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // In two's complement.
  Status push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return invalid("an integer has more than 64 bits");
    std::string wide(bytes);
    const bool negative = !bytes.empty() && (bytes.back() & 0x80) != 0;
    wide.resize(sizeof(int64_t), negative ? '\xff' : '\0');
    return push(FieldReader(wide).number<int64_t>());
  }

  Status make_tuple(size_t count) {
    LS_ASSIGN(const auto items, top(count));
    return replace_top(count, objects_.tuple(items));
  }

  Status set_items(size_t count) {
    LS_ASSIGN(const auto values, top(count + 1));
    LS_TRY(objects_.set_items(values[0], values.subspan(1)));
    stack_.resize(stack_.size() - count);
    return {};
  }

  // Python numbers them in turn, so no index can ask for memory.
  Status remember(size_t index) {
    LS_ASSIGN(const auto values, top(1));
    if (index != memo_.size()) return invalid("the memo's entry {} is out of turn", index);
    memo_.push_back(values[0]);
    return {};
  }

  Status recall(size_t index) {
    if (index >= memo_.size()) return invalid("the memo has no entry {}", index);
    return push(memo_[index]);
  }

  Status global_in_lines() {
    const std::string_view module = input_.line();
    const std::string_view name = input_.line();
    return replace_top(0, PickleObjects::global(module, name));
  }

  Status global_on_stack() {
    LS_ASSIGN(const auto values, top(2));
    const auto* module = std::get_if<std::string_view>(&values[0]);
    const auto* name = std::get_if<std::string_view>(&values[1]);
    if (!module || !name) return invalid("a global needs two strings");
    return replace_top(2, PickleObjects::global(*module, *name));
  }

  Status load_storage() {
    LS_ASSIGN(const auto values, top(1));
    return replace_top(1, objects_.storage(values[0]));
  }

  Status reduce() {
    LS_ASSIGN(const auto values, top(2));
    return replace_top(2, objects_.call(values[0], values[1]));
  }

  // A state_dict has the attribute _metadata, which says nothing of its tensors.
  Status build() {
    LS_ASSIGN(const auto values, top(2));
    for (const Value& value : values) {
      if (!std::holds_alternative<PickleObjects::DictRef>(value)) {
        return invalid("only a dict may have attributes");
      }
    }
    stack_.pop_back();
    return {};
  }

  const size_t size_;
  FieldReader input_;
  PickleObjects objects_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;  // sizes of the stack, ascending
  std::vector<Value> memo_;
};

}  // namespace

Result<std::vector<PickledTensor>> unpickle_state_dict(std::string_view pickle) {
  return PickleMachine(pickle).run();
}

}  // namespace lockstep
