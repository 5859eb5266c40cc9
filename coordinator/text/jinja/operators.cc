#include "coordinator/text/jinja/operators.h"

#include <cmath>
#include <utility>

#include "coordinator/text/jinja/compare.h"
#include "coordinator/text/jinja/format.h"
#include "coordinator/text/jinja/print.h"

namespace lockstep::jinja {
namespace {

using Operand = const Value&;

double real(Operand value) { return static_cast<double>(value.as_number()); }

// Whether the operands are integers, as opposed to floats. Fails if they are not numbers.
bool integral(std::string_view symbol, Operand left, Operand right) {
  left.require_defined();
  right.require_defined();
  if (!left.is_number() || !right.is_number()) {
    fail("cannot compute {} {} {}", left.type_name(), symbol, right.type_name());
  }
  return !left.is(Kind::kFloat) && !right.is(Kind::kFloat);
}

void check_overflow(bool overflowed) {
  if (overflowed) fail("the integer does not fit in 64 bits");
}

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  check_overflow(__builtin_mul_overflow(left, right, &result));
  return result;
}

Value subtract(Operand left, Operand right) {
  if (!integral("-", left, right)) return Value::real(real(left) - real(right));
  int64_t result = 0;
  check_overflow(__builtin_sub_overflow(left.as_integer(), right.as_integer(), &result));
  return Value::integer(result);
}

Value repeat(Operand sequence, int64_t count) {
  if (sequence.is(Kind::kString)) {
    TextBuilder out;
    out.repeat(sequence.as_text(), count > 0 ? count : 0);
    return out.finish();
  }
  List items;
  for (int64_t i = 0; i < count && sequence.truthy(); ++i) items = items + sequence.list();
  return {items, sequence.kind()};
}

Value multiply(Operand left, Operand right) {
  const auto repeats = [](Operand value) { return value.is_array() || value.is(Kind::kString); };
  if (repeats(left)) return repeat(left, right.as_integer());
  if (repeats(right)) return repeat(right, left.as_integer());
  if (!integral("*", left, right)) return Value::real(real(left) * real(right));
  return Value::integer(product(left.as_integer(), right.as_integer()));
}

Value divide(Operand left, Operand right) {
  integral("/", left, right);
  if (!right.truthy()) fail("division by zero");
  return Value::real(real(left) / real(right));
}

// Python's remainder has the sign of the divisor.
Value remainder(std::string_view symbol, Operand left, Operand right) {
  const bool integers = integral(symbol, left, right);
  if (!right.truthy()) fail("division by zero");
  if (integers) {
    const int64_t divisor = right.as_integer();
    const int64_t rest = divisor == -1 ? 0 : left.as_integer() % divisor;
    return Value::integer(rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest);
  }
  const double divisor = real(right);
  const double rest = std::fmod(real(left), divisor);
  if (rest == 0) return Value::real(std::copysign(0.0, divisor));
  return Value::real((rest < 0) != (divisor < 0) ? rest + divisor : rest);
}

Value floor_divide(Operand left, Operand right) {
  const Value rest = remainder("//", left, right);
  if (rest.is(Kind::kFloat)) {
    const double quotient = std::round((real(left) - real(rest)) / real(right));
    return Value::real(std::copysign(quotient, real(left) / real(right)));
  }
  const int64_t dividend = left.as_integer();
  const int64_t divisor = right.as_integer();
  if (divisor == -1) return negate(left);
  return Value::integer(dividend / divisor - (rest.as_integer() != dividend % divisor ? 1 : 0));
}

Value power(Operand left, Operand right) {
  if (!integral("**", left, right) || real(right) < 0) {
    const double result = std::pow(real(left), real(right));
    if (!std::isfinite(result)) fail("the power is not a finite real number");
    return Value::real(result);
  }
  int64_t result = 1;
  int64_t base = left.as_integer();
  for (int64_t exponent = right.as_integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = product(result, base);
    if (exponent > 1) base = product(base, base);
  }
  return Value::integer(result);
}

constexpr std::pair<std::string_view, Operator> kOperators[] = {
    {"+", add},
    {"-", subtract},
    {"*", multiply},
    {"/", divide},
    {"//", floor_divide},
    {"%", modulo},
    {"**", power},
    {"~", [](Operand a, Operand b) { return Value(to_text(a) + to_text(b)); }},
    {"==", [](Operand a, Operand b) { return Value::boolean(equal(a, b)); }},
    {"!=", [](Operand a, Operand b) { return Value::boolean(!equal(a, b)); }},
    {"<", [](Operand a, Operand b) { return Value::boolean(order(a, b) < 0); }},
    {"<=", [](Operand a, Operand b) { return Value::boolean(order(a, b) <= 0); }},
    {">", [](Operand a, Operand b) { return Value::boolean(order(a, b) > 0); }},
    {">=", [](Operand a, Operand b) { return Value::boolean(order(a, b) >= 0); }},
    {"in", [](Operand a, Operand b) { return Value::boolean(contains(b, a)); }},
    {"not in", [](Operand a, Operand b) { return Value::boolean(!contains(b, a)); }},
};

}  // namespace

Operator find_operator(std::string_view symbol) {
  for (const auto& [spelling, apply] : kOperators) {
    if (spelling == symbol) return apply;
  }
  return nullptr;
}

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (left.is_markup() || right.is_markup()) {
      return Value::markup(escape_html(left) + escape_html(right));
    }
    return left.as_text() + right.as_text();
  }
  if (left.is_array() && left.kind() == right.kind()) {
    return {left.list() + right.list(), left.kind()};
  }
  if (!integral("+", left, right)) return Value::real(real(left) + real(right));
  int64_t result = 0;
  check_overflow(__builtin_add_overflow(left.as_integer(), right.as_integer(), &result));
  return Value::integer(result);
}

Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) return format_percent(left.as_text(), right);
  return remainder("%", left, right);
}

Value negate(const Value& value) {
  if (value.is(Kind::kFloat)) return Value::real(-real(value));
  return Value::integer(product(value.as_integer(), -1));
}

}  // namespace lockstep::jinja
