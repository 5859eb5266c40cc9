#include "coordinator/text/jinja/builtins.h"

#include <algorithm>

#include "coordinator/text/jinja/dict.h"

namespace lockstep::jinja {
namespace {

const Builtin* find_in(Builtins table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

}  // namespace

Value Bound::value_or(size_t index, const Value& absent) const {
  return values_[index].value_or(absent);
}

int64_t Bound::integer_or(size_t index, int64_t absent) const {
  return is_set(index) ? values_[index]->as_integer() : absent;
}

std::optional<Text> Bound::text(size_t index) const {
  if (!is_set(index)) return std::nullopt;
  return values_[index]->as_text();
}

Bound Arguments::bind(std::initializer_list<std::string_view> parameters, size_t required) const {
  if (positional.size() > parameters.size()) {
    fail("{} takes at most {} arguments, but got {}", callee, parameters.size(), positional.size());
  }
  Bound bound;
  for (size_t i = 0; i < positional.size(); ++i) bound.values_.at(i) = positional[i];
  for (const auto& [name, value] : named) {
    const size_t index =
        std::find(parameters.begin(), parameters.end(), name.view()) - parameters.begin();
    if (index == parameters.size() || bound.has(index)) {
      fail("{} got an unexpected argument '{}'", callee, excerpt(name));
    }
    bound.values_.at(index) = value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!bound.has(i)) fail("{} needs the argument '{}'", callee, parameters.begin()[i]);
  }
  return bound;
}

Dict* Arguments::collect_named(Dict* dict) const {
  for (const auto& [name, value] : named) dict->set(name, value);
  return dict;
}

const Builtin* find_filter(std::string_view name) {
  for (const Builtins table : {text_filters(), sequence_filters(), number_filters()}) {
    if (const Builtin* filter = find_in(table, name)) return filter;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_in(value_tests(), name); }

const Builtin* find_method(const Value& object, std::string_view name) {
  return find_in(object.is(Kind::kString) ? string_methods() : container_methods(object.kind()),
                 name);
}

const Function* find_global(std::string_view name, std::chrono::system_clock::time_point now) {
  const Builtin* global = find_in(global_functions(), name);
  if (!global) return nullptr;
  const auto time = std::chrono::floor<std::chrono::microseconds>(now.time_since_epoch());
  return make(
      Function{.name = global->name, .native = global->call, .self = Value::integer(time.count())});
}

}  // namespace lockstep::jinja
