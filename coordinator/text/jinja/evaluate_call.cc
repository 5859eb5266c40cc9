#include <algorithm>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/evaluator.h"
#include "coordinator/text/jinja/loop.h"

namespace lockstep::jinja {
namespace {

Function function_in(const Value& value) {
  if (value.is(Kind::kFunction)) return value.function();
  if (!value.is(Kind::kLoop)) value.fail_expecting("a function");
  if (!value.loop().recursion()) fail("a loop must be marked 'recursive' to be called");
  Function again = *value.loop().recursion();
  again.self = value;
  return again;
}

// Unlike get_attribute, this takes no memory for a method.
Function method_of(const Value& object, const Text& name) {
  const Builtin* method = find_method(object, name.view());
  if (!method) return function_in(get_attribute(object, name));
  if (!method->call)
    fail("'{}' would change a {}, which is immutable", name.view(), object.type_name());
  return {.name = method->name, .native = method->call, .self = object};
}

// Removes the argument called `name`, and gives its value.
std::optional<Value> take_named(std::vector<Arguments::Named>& named, std::string_view name) {
  spend(1 + named.size() * (1 + name.size() / 32));
  const auto found = std::find_if(named.begin(), named.end(), [&](const Arguments::Named& entry) {
    return entry.name.view() == name;
  });
  if (found == named.end()) return std::nullopt;
  const Value value = found->value;
  named.erase(found);
  return value;
}

}  // namespace

Value Evaluator::evaluate_builtin(const Expression& expression) {
  if (!expression.builtin) fail("the filter or test '{}' is not supported", expression.name);
  const Value input = evaluate(*expression.operands[0]);
  return expression.builtin->call(input, evaluate_arguments(expression, expression.name));
}

Value Evaluator::evaluate_call(const Expression& expression, const Function* caller) {
  const Expression& callee = *expression.operands[0];
  const Function function =
      callee.form == Form::kAttribute
          ? method_of(evaluate(*callee.operands[0]), Text::borrow(callee.name))
          : function_in(evaluate(callee));
  Arguments arguments = evaluate_arguments(expression, function.name);
  if (caller) arguments.named.push_back({Text::borrow(caller->name), Value(caller)});
  const Value result = call(function, arguments);
  Workspace::current().line = expression.line;
  return result;
}

Arguments Evaluator::evaluate_arguments(const Expression& expression, std::string_view callee) {
  Arguments arguments{callee};
  for (const Expression* argument : std::span(expression.operands).subspan(1)) {
    const Value value = evaluate(*argument);
    if (argument->form == Form::kNamed) {
      arguments.named.push_back({Text::borrow(argument->name), value});
    } else if (argument->form == Form::kSpread) {
      const List items = iterate(value);
      Workspace::current().charge(items.size() * sizeof(Value));
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else if (argument->form == Form::kSpreadNamed) {
      Workspace::current().charge(value.as_dict().size() * sizeof(Arguments::Named));
      for (const auto& [key, item] : value.as_dict().entries()) {
        arguments.named.push_back({key.as_text(), item});
      }
    } else {
      arguments.positional.push_back(value);
    }
  }
  return arguments;
}

Value Evaluator::call(const Function& function, const Arguments& arguments) {
  if (function.native) return function.native(function.self, arguments);
  const Statement& definition = *function.definition;
  const Scopes::Entered scope(scopes_, function.scope);
  TextBuilder out;
  if (definition.action == Action::kFor) {
    run_for(definition, arguments.only("iterable"), function.self.loop().depth() + 1, out);
  } else {
    bind_parameters(definition, arguments);
    run(definition.body, out);
  }
  return out.finish();
}

void Evaluator::bind_parameters(const Statement& macro, const Arguments& arguments) {
  const std::vector<Value>& given = arguments.positional;
  Arguments rest{.named = arguments.named};
  std::vector<const Parameter*> defaulted;
  for (size_t i = 0; i < macro.parameters.size(); ++i) {
    const Expression& target = *macro.parameters[i].target;
    const auto value = i < given.size() ? given[i] : take_named(rest.named, target.name);
    assign(target, value.value_or(Value::undefined(Text::borrow(target.name))));
    if (!value && macro.parameters[i].value) defaulted.push_back(&macro.parameters[i]);
  }
  if (macro.takes_caller) {
    const Value absent = Value::undefined(Text::borrow("caller"));
    scopes_.set(kCallerName, take_named(rest.named, "caller").value_or(absent));
  }
  const size_t used = std::min(given.size(), macro.parameters.size());
  if (macro.takes_varargs) {
    scopes_.set(kVarargsName, {List::copy(given.data() + used, given.size() - used), Kind::kTuple});
  } else if (used < given.size()) {
    fail("{} takes at most {} arguments, but got {}", arguments.callee, used, given.size());
  }
  if (macro.takes_kwargs) {
    scopes_.set(kKwargsName, Value(rest.collect_named(Dict::create())));
  } else if (!rest.named.empty()) {
    fail("{} got an unexpected argument '{}'", arguments.callee, excerpt(rest.named[0].name));
  }
  for (const Parameter* parameter : defaulted) {
    assign(*parameter->target, evaluate(*parameter->value));
  }
}

const Function* Evaluator::close_over(const Statement& definition, std::string_view name) const {
  return make(Function{.name = name, .definition = &definition, .scope = scopes_.top()});
}

}  // namespace lockstep::jinja
