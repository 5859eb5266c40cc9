#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/compare.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/print.h"

namespace lockstep::jinja {
namespace {

template <Kind... kKinds>
Value is_any(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean((input.is(kKinds) || ...));
}

Value is_defined(const Value& input, const Arguments& arguments) {
  return Value::boolean(!is_any<Kind::kUndefined>(input, arguments).truthy());
}

template <bool kWanted>
Value is_constant(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(input.is(Kind::kBool) && input.truthy() == kWanted);
}

template <int kRest>
Value has_parity(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(equal(modulo(input, Value::integer(2)), Value::integer(kRest)));
}

Value is_divisible(const Value& input, const Arguments& arguments) {
  return Value::boolean(equal(modulo(input, arguments.only("num")), Value::integer(0)));
}

Value can_iterate(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(is_iterable(input));
}

Value is_escaped(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(input.is_markup());
}

template <bool kUpper>
Value has_case(const Value& input, const Arguments& arguments) {
  const Value text = to_text(input);
  return find_method(text, kUpper ? "isupper" : "islower")->call(text, arguments);
}

template <const Builtin* (*kLookup)(std::string_view)>
Value names_builtin(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(input.is(Kind::kString) && kLookup(input.as_text().view()));
}

Value is_same(const Value& input, const Arguments& arguments) {
  return Value::boolean(identical(input, arguments.only("other")));
}

template <char... kSymbol>
Value relation(const Value& input, const Arguments& arguments) {
  static constexpr char kSpelling[] = {kSymbol..., 0};
  static const Operator apply = find_operator(kSpelling);
  return apply(input, arguments.only("other"));
}

using enum Kind;

constexpr Builtin kTests[] = {
    {"defined", is_defined},
    {"undefined", is_any<kUndefined>},
    {"none", is_any<kNone>},
    {"boolean", is_any<kBool>},
    {"true", is_constant<true>},
    {"false", is_constant<false>},
    {"integer", is_any<kInt, kHugeInt>},
    {"float", is_any<kFloat>},
    {"number", is_any<kBool, kInt, kHugeInt, kFloat>},
    {"string", is_any<kString>},
    {"mapping", is_any<kDict>},
    // Jinja's Undefined has the methods of both, though they fail.
    {"sequence", is_any<kUndefined, kString, kList, kTuple, kRange, kDict>},
    {"callable", is_any<kUndefined, kFunction, kLoop>},
    {"iterable", can_iterate},
    {"escaped", is_escaped},
    {"lower", has_case<false>},
    {"upper", has_case<true>},
    {"odd", has_parity<1>},
    {"even", has_parity<0>},
    {"divisibleby", is_divisible},
    {"filter", names_builtin<find_filter>},
    {"test", names_builtin<find_test>},
    {"sameas", is_same},
    {"in", relation<'i', 'n'>},
    {"==", relation<'=', '='>},
    {"eq", relation<'=', '='>},
    {"equalto", relation<'=', '='>},
    {"!=", relation<'!', '='>},
    {"ne", relation<'!', '='>},
    {"<", relation<'<'>},
    {"lt", relation<'<'>},
    {"lessthan", relation<'<'>},
    {"<=", relation<'<', '='>},
    {"le", relation<'<', '='>},
    {">", relation<'>'>},
    {"gt", relation<'>'>},
    {"greaterthan", relation<'>'>},
    {">=", relation<'>', '='>},
    {"ge", relation<'>', '='>},
};

}  // namespace

Builtins value_tests() { return kTests; }

}  // namespace lockstep::jinja
