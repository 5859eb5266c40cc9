#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/text.h"

namespace lockstep::jinja {

class Dict;
class Loop;
class Value;
struct Function;

using List = Run<Value>;

// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kHugeInt,  // JSON's 2^63 to 2^64 - 1: printed and compared, but not computed with
  kFloat,
  kString,
  kList,
  kTuple,
  kKeys,  // three views of a dict
  kValues,
  kItems,
  kRange,
  kGenerator,  // always true, has no length, and can be read once
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// `count` integers from `start`.
struct Steps {
  int64_t start;
  int64_t step;
  int64_t count;

  // As Python's range, with a step that is not zero. A count past INT64_MAX is cut to that.
  static Steps between(int64_t start, int64_t stop, int64_t step);
  // Unsigned, since the product may overflow where the sum does not.
  int64_t at(uint64_t index) const { return static_cast<int64_t>(start + index * step); }
};

// Trivially copied: whatever it points to lives in the workspace, the template or the input.
class Value {
 public:
  Value() : text_() {}  // undefined
  Value(const Text& text) : kind_(Kind::kString), text_(text) {}
  Value(const List& list, Kind kind = Kind::kList) : kind_(kind), list_(list) {}
  explicit Value(const Steps& steps) : kind_(Kind::kRange), steps_(steps) {}
  explicit Value(Dict* dict, Kind kind = Kind::kDict) : kind_(kind), dict_(dict) {}
  explicit Value(Loop* loop) : kind_(Kind::kLoop), loop_(loop) {}
  explicit Value(const Function* function) : kind_(Kind::kFunction), function_(function) {}

  // `name` is what was looked for, for errors.
  static Value undefined(const Text& name);
  static Value none() { return {Kind::kNone, 0}; }
  static Value boolean(bool value) { return {Kind::kBool, value}; }
  static Value integer(int64_t value) { return {Kind::kInt, value}; }
  static Value unsigned_integer(uint64_t value);
  static Value real(double value);
  static Value string(std::string_view lasting) { return Text::borrow(lasting); }
  // What the filters `safe` and `escape` give: a string that escapes those added to it.
  static Value markup(const Text& text);
  static Value tuple(std::initializer_list<Value> items);
  static Value generator(const List& items);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return kind_ >= Kind::kBool && kind_ <= Kind::kFloat; }
  bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool has_list() const { return kind_ >= Kind::kList && kind_ <= Kind::kItems; }
  bool is_markup() const { return markup_; }
  bool truthy() const;
  std::string_view type_name() const;

  // These fail on a value of another type.
  int64_t as_integer() const;
  long double as_number() const;  // holds every integer exactly
  Text as_text() const;
  Dict& as_dict() const;  // also of a namespace

  // These need the right kind.
  List list() const { return list_; }
  Steps steps() const { return steps_; }
  List& unread() const { return *unread_; }
  Loop& loop() const { return *loop_; }
  const Function& function() const { return *function_; }

  void require_defined() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  Value(Kind kind, int64_t integer) : kind_(kind), integer_(integer) {}

  Kind kind_ = Kind::kUndefined;
  bool markup_ = false;
  union {
    int64_t integer_;
    double real_;
    Text text_;
    List list_;
    Steps steps_;
    List* unread_;
    Dict* dict_;
    Loop* loop_;
    const Function* function_;
  };
};

class ListBuilder {
 public:
  void add(const Value& value);
  size_t size() const { return items_.size(); }
  void reverse();
  List finish() const { return List::copy(items_.data(), items_.size()); }

 private:
  std::vector<Value> items_;
};

// The start of a string that may be a user's, for an error message.
std::string_view excerpt(const Text& text);

}  // namespace lockstep::jinja
