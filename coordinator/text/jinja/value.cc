#include "coordinator/text/jinja/value.h"

#include <algorithm>

#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {

Steps Steps::between(int64_t start, int64_t stop, int64_t step) {
  if (step > 0 ? start >= stop : start <= stop) return {start, step, 0};
  const uint64_t span = static_cast<uint64_t>(std::max(start, stop)) - std::min(start, stop);
  const uint64_t stride = step > 0 ? step : -static_cast<uint64_t>(step);
  const uint64_t count = std::min<uint64_t>((span - 1) / stride + 1, INT64_MAX);
  return {start, step, static_cast<int64_t>(count)};
}

Value Value::undefined(const Text& name) {
  Value value(name);
  value.kind_ = Kind::kUndefined;
  return value;
}

Value Value::unsigned_integer(uint64_t value) {
  return {value > INT64_MAX ? Kind::kHugeInt : Kind::kInt, static_cast<int64_t>(value)};
}

Value Value::real(double number) {
  Value value(Kind::kFloat, 0);
  value.real_ = number;
  return value;
}

Value Value::markup(const Text& text) {
  Value value(text);
  value.markup_ = true;
  return value;
}

Value Value::tuple(std::initializer_list<Value> items) {
  return {List::copy(items.begin(), items.size()), Kind::kTuple};
}

Value Value::generator(const List& items) {
  Value value(Kind::kGenerator, 0);
  value.unread_ = make(items);
  return value;
}

bool Value::truthy() const {
  if (is_integer()) return integer_ != 0;
  if (has_list()) return !list_.empty();
  if (is(Kind::kFloat)) return real_ != 0;
  if (is(Kind::kString)) return !text_.empty();
  if (is(Kind::kRange)) return steps_.count > 0;
  if (is(Kind::kDict)) return dict_->size() > 0;
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {
      "Undefined", "NoneType",  "bool",  "int",       "int",         "float",
      "str",       "list",      "tuple", "dict_keys", "dict_values", "dict_items",
      "range",     "generator", "dict",  "Namespace", "LoopContext", "function"};
  static_assert(std::size(kNames) == static_cast<size_t>(Kind::kFunction) + 1);
  return kNames[static_cast<size_t>(kind_)];
}

int64_t Value::as_integer() const {
  if (is(Kind::kHugeInt)) fail("the integer does not fit in 64 bits");
  if (!is_integer()) fail_expecting("an integer");
  return integer_;
}

long double Value::as_number() const {
  if (is(Kind::kFloat)) return real_;
  if (is(Kind::kHugeInt)) return static_cast<uint64_t>(integer_);
  if (!is_integer()) fail_expecting("a number");
  return integer_;
}

Text Value::as_text() const {
  if (!is(Kind::kString)) fail_expecting("a string");
  return text_;
}

Dict& Value::as_dict() const {
  if (!is(Kind::kDict) && !is(Kind::kNamespace)) fail_expecting("a dict");
  return *dict_;
}

void Value::require_defined() const {
  if (!is(Kind::kUndefined)) return;
  if (text_.empty()) fail("an undefined value was used");
  fail("'{}' is undefined", excerpt(text_));
}

void Value::fail_expecting(std::string_view expected) const {
  require_defined();
  fail("expected {}, but got {}", expected, type_name());
}

void ListBuilder::add(const Value& value) {
  Workspace::current().charge(sizeof(Value));
  items_.push_back(value);
}

void ListBuilder::reverse() { std::reverse(items_.begin(), items_.end()); }

std::string_view excerpt(const Text& text) {
  const std::string_view start = text.view().substr(0, 80);
  return start.substr(0, valid_prefix(start));
}

}  // namespace lockstep::jinja
