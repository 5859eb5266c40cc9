#pragma once

#include <functional>
#include <optional>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

// The `loop` variable. As in Jinja, a loop's condition sees an item no sooner than it must, so it
// observes what earlier rounds did to a namespace.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  // `condition` may be null, and is borrowed until close(). `recursion` is what loop(...) calls.
  Loop(const Value& source, const Condition* condition, int depth, const Function* recursion);

  // Moves to the next item; false at the end.
  bool advance();
  void close();

  const Value& item() const { return item_; }
  int64_t index() const { return index_; }
  int depth() const { return depth_; }
  const Function* recursion() const { return recursion_; }

  int64_t length();
  Value attribute(const Text& name);
  // Whether `values` differs from that of the previous call.
  bool changed(const Value& values);

 private:
  std::optional<Value> take();
  const std::optional<Value>& peek();

  Value source_;  // a list or a range
  int64_t taken_ = 0;
  int64_t index_ = -1;
  const Condition* condition_;
  const Function* recursion_;
  int depth_;
  Value previous_;
  Value item_;
  std::optional<Value> next_;
  Value watched_;
};

}  // namespace lockstep::jinja
