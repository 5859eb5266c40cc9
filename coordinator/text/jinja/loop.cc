#include "coordinator/text/jinja/loop.h"

#include <utility>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/compare.h"

namespace lockstep::jinja {

Loop::Loop(const Value& source, const Condition* condition, int depth, const Function* recursion)
    : source_(source.is(Kind::kRange) ? source : iterate(source)),
      condition_(condition),
      recursion_(recursion),
      depth_(depth) {}

bool Loop::advance() {
  if (!peek()) return false;
  previous_ = item_;
  item_ = *next_;
  next_.reset();
  ++index_;
  return true;
}

void Loop::close() { condition_ = nullptr; }

int64_t Loop::length() {
  if (condition_) {
    ListBuilder rest;
    while (const auto item = take()) rest.add(*item);
    source_ = rest.finish();
    taken_ = 0;
    condition_ = nullptr;
  }
  return index_ + 1 + (next_ ? 1 : 0) + jinja::length(source_) - taken_;
}

Value Loop::attribute(const Text& name) {
  const std::string_view key = name.view();
  if (key == "index0") return Value::integer(index_);
  if (key == "index") return Value::integer(index_ + 1);
  if (key == "first") return Value::boolean(index_ == 0);
  if (key == "last") return Value::boolean(!peek());
  if (key == "length") return Value::integer(length());
  if (key == "revindex") return Value::integer(length() - index_);
  if (key == "revindex0") return Value::integer(length() - index_ - 1);
  if (key == "depth0") return Value::integer(depth_);
  if (key == "depth") return Value::integer(depth_ + 1);
  if (key == "previtem" && index_ > 0) return previous_;
  if (key == "nextitem" && peek()) return *next_;
  return Value::undefined(name);
}

bool Loop::changed(const Value& values) { return !equal(std::exchange(watched_, values), values); }

std::optional<Value> Loop::take() {
  while (taken_ < jinja::length(source_)) {
    spend(1);
    const Value item = get_item(source_, Value::integer(taken_++));
    if (!condition_ || (*condition_)(item)) return item;
  }
  return std::nullopt;
}

const std::optional<Value>& Loop::peek() {
  if (!next_) next_ = take();
  return next_;
}

}  // namespace lockstep::jinja
