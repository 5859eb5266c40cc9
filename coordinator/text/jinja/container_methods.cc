#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/compare.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/loop.h"

namespace lockstep::jinja {
namespace {

Value get(const Value& self, const Arguments& arguments) {
  const Bound bound = arguments.bind({"key", "default"}, 1);
  const Value* found = self.as_dict().find(bound[0]);
  return found ? *found : bound.value_or(1, Value::none());
}

template <Kind kView>
Value view(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return {self.as_dict().list(kView), kView};
}

// Nothing can change a list or a dict, so it is as good as its copy.
Value copy(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value count(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  int64_t found = 0;
  spend(self.list().size());
  for (const Value& item : self.list()) found += equal(item, wanted) ? 1 : 0;
  return Value::integer(found);
}

Value index(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  const List items = self.list();
  for (size_t i = 0; i < items.size(); ++i) {
    spend(1);
    if (equal(items[i], wanted)) return Value::unsigned_integer(i);
  }
  fail("the value is not in the list");
}

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("loop.cycle needs something to cycle through");
  return arguments.positional[self.loop().index() % arguments.positional.size()];
}

Value changed(const Value& self, const Arguments& arguments) {
  const List values = List::copy(arguments.positional.data(), arguments.positional.size());
  return Value::boolean(self.loop().changed(values));
}

constexpr Builtin kDictMethods[] = {
    {"get", get},
    {"items", view<Kind::kItems>},
    {"keys", view<Kind::kKeys>},
    {"values", view<Kind::kValues>},
    {"copy", copy},
    {"clear", nullptr},
    {"pop", nullptr},
    {"popitem", nullptr},
    {"setdefault", nullptr},
    {"update", nullptr},
};

constexpr Builtin kListMethods[] = {
    {"count", count},    {"index", index},     {"copy", copy},      {"append", nullptr},
    {"clear", nullptr},  {"extend", nullptr},  {"insert", nullptr}, {"pop", nullptr},
    {"remove", nullptr}, {"reverse", nullptr}, {"sort", nullptr},
};

constexpr Builtin kTupleMethods[] = {{"count", count}, {"index", index}};
constexpr Builtin kLoopMethods[] = {{"cycle", cycle}, {"changed", changed}};

}  // namespace

Builtins container_methods(Kind kind) {
  if (kind == Kind::kDict) return kDictMethods;
  if (kind == Kind::kList) return kListMethods;
  if (kind == Kind::kTuple) return kTupleMethods;
  if (kind == Kind::kLoop) return kLoopMethods;
  return {};
}

}  // namespace lockstep::jinja
