#pragma once

#include <array>
#include <chrono>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/scopes.h"
#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

struct Statement;

// Arguments by the position of their parameter.
class Bound {
 public:
  const Value& operator[](size_t index) const { return *values_[index]; }
  bool has(size_t index) const { return values_[index].has_value(); }
  // Whether it was given, and is not none.
  bool is_set(size_t index) const { return has(index) && !values_[index]->is(Kind::kNone); }

  Value value_or(size_t index, const Value& absent) const;
  bool flag(size_t index) const { return has(index) && values_[index]->truthy(); }
  int64_t integer_or(size_t index, int64_t absent) const;
  std::optional<Text> text(size_t index) const;

 private:
  friend struct Arguments;
  std::array<std::optional<Value>, 4> values_;
};

struct Arguments {
  struct Named {
    Text name;
    Value value;
  };

  std::string_view callee;  // for errors
  std::vector<Value> positional;
  std::vector<Named> named;

  // Matches them to at most four parameters, of which the first `required` must be given.
  Bound bind(std::initializer_list<std::string_view> parameters, size_t required = 0) const;
  void expect_none() const { bind({}); }
  Value only(std::string_view parameter) const { return bind({parameter}, 1)[0]; }
  // Adds the named ones to `dict`.
  Dict* collect_named(Dict* dict) const;
};

// `self` is the input of a filter or test, or the object of a method.
using Native = Value (*)(const Value& self, const Arguments& arguments);

struct Builtin {
  std::string_view name;
  Native call;
};

// A builtin with its object, or a macro, caller or recursive loop with the scope that defined it.
struct Function {
  std::string_view name;
  Native native = nullptr;
  Value self;
  const Statement* definition = nullptr;
  ScopeId scope;
};

// Each gives null for an unknown name.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
// A method that the sandbox forbids is found, with no `call`.
const Builtin* find_method(const Value& object, std::string_view name);
const Function* find_global(std::string_view name, std::chrono::system_clock::time_point now);

// The tables behind them, a file each.
using Builtins = std::span<const Builtin>;
Builtins text_filters();
Builtins number_filters();
Builtins sequence_filters();
Builtins value_tests();
Builtins string_methods();
Builtins container_methods(Kind kind);
Builtins global_functions();

}  // namespace lockstep::jinja
