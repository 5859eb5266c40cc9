#include "coordinator/text/jinja/access.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/loop.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

Value character_at(const Text& text, int64_t index) {
  // Counted from the end, the character exists if something precedes the next one.
  if (index < 0) {
    const size_t end = index == -1 ? text.size() : offset_of(text.view(), index + 1);
    if (end == 0) return {};
    size_t begin = end;
    previous_code_point(text.view(), begin);
    return text.part(begin, end);
  }
  const Text rest = text.from(offset_of(text.view(), index));
  return rest.empty() ? Value() : rest.part(0, offset_of(rest.view(), 1));
}

Value element_at(const Value& object, int64_t index) {
  if (object.is(Kind::kString)) return character_at(object.as_text(), index);
  if (!object.is_array() && !object.is(Kind::kRange)) return {};
  const int64_t size = length(object);
  if (index < 0) index += size;
  if (index < 0 || index >= size) return {};
  return object.is_array() ? object.list()[index] : Value::integer(object.steps().at(index));
}

// The indices that a slice picks from `size` elements.
Steps pick(int64_t size, const Value& start, const Value& stop, int64_t step) {
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& value, int64_t absent) {
    if (value.is(Kind::kNone)) return absent;
    const int64_t index = value.as_integer();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  return Steps::between(bound(start, step > 0 ? low : high), bound(stop, step > 0 ? high : low),
                        step);
}

Text slice_text(const Text& text, const Value& start, const Value& stop, int64_t step) {
  if (step == 1) {
    const size_t begin = start.is(Kind::kNone) ? 0 : offset_of(text.view(), start.as_integer());
    const size_t end =
        stop.is(Kind::kNone) ? text.size() : offset_of(text.view(), stop.as_integer());
    return text.part(begin, std::max(begin, end));
  }
  const Steps picked = pick(length(text), start, stop, step);
  TextBuilder out;
  size_t at = offset_of(text.view(), picked.start);
  for (int64_t i = 0; i < picked.count; ++i) {
    const Text rest = text.from(at);
    out << rest.part(0, offset_of(rest.view(), 1));
    at = step > 0 ? at + offset_of(rest.view(), step) : offset_of(text.view().substr(0, at), step);
  }
  return out.finish();
}

}  // namespace

Value get_attribute(const Value& object, const Text& name) {
  object.require_defined();
  if (const Builtin* method = find_method(object, name.view())) {
    // The sandbox hides the methods that would change their object.
    if (!method->call) return Value::undefined(name);
    return Value(make(Function{.name = method->name, .native = method->call, .self = object}));
  }
  if (object.is(Kind::kLoop)) return object.loop().attribute(name);
  if (object.is(Kind::kDict) || object.is(Kind::kNamespace)) {
    if (const Value* found = object.as_dict().find(name)) return *found;
  }
  return Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Kind::kDict)) {
    const Value* found = Dict::is_hashable(key) ? object.as_dict().find(key) : nullptr;
    if (found) return *found;
  } else if (key.is_integer()) {
    return element_at(object, key.as_integer());
  }
  return key.is(Kind::kString) ? get_attribute(object, key.as_text()) : Value();
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.as_integer();
  if (stride == 0) fail("the step of a slice is zero");
  if (object.is(Kind::kString)) return slice_text(object.as_text(), start, stop, stride);
  if (!object.is_array() && !object.is(Kind::kRange)) object.fail_expecting("a list or a string");
  const List items = iterate(object);
  const Kind kind = object.is_array() ? object.kind() : Kind::kList;
  const Steps picked = pick(std::ssize(items), start, stop, stride);
  if (stride == 1) return {items.part(picked.start, picked.start + picked.count), kind};
  ListBuilder result;
  for (int64_t i = 0; i < picked.count; ++i) result.add(items[picked.at(i)]);
  return {result.finish(), kind};
}

bool is_iterable(const Value& value) {
  return value.is(Kind::kUndefined) ||
         (value.kind() >= Kind::kString && value.kind() <= Kind::kDict);
}

List iterate(const Value& value) {
  if (!is_iterable(value)) value.fail_expecting("something to iterate over");
  if (value.has_list()) return value.list();
  if (value.is(Kind::kUndefined)) return {};
  if (value.is(Kind::kGenerator)) return std::exchange(value.unread(), List());
  if (value.is(Kind::kDict)) return value.as_dict().list(Kind::kKeys);
  ListBuilder items;
  if (value.is(Kind::kRange)) {
    const Steps steps = value.steps();
    for (int64_t i = 0; i < steps.count; ++i) items.add(Value::integer(steps.at(i)));
    return items.finish();
  }
  const Text text = value.as_text();
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    next_code_point(text.view(), end);
    items.add(text.part(begin, end));
  }
  return items.finish();
}

int64_t length(const Value& value) {
  if (value.has_list()) return std::ssize(value.list());
  switch (value.kind()) {
    case Kind::kUndefined:
      return 0;
    case Kind::kString:
      return static_cast<int64_t>(count_code_points(value.as_text().view()));
    case Kind::kRange:
      return value.steps().count;
    case Kind::kDict:
      return std::ssize(value.as_dict());
    case Kind::kLoop:
      return value.loop().length();
    default:
      value.fail_expecting("something with a length");
  }
}

}  // namespace lockstep::jinja
