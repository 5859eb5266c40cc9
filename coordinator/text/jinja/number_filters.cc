#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/text_search.h"

namespace lockstep::jinja {
namespace {

// A number as from_chars reads it: no spaces around, plus sign, or underscores between digits.
std::string plain_digits(const Text& text) {
  std::string_view rest = strip(text, Side::kBoth).view();
  spend(rest.size());
  if (rest.starts_with('+') && !rest.starts_with("+-")) rest.remove_prefix(1);
  const auto digit_at = [&](size_t at) {
    return at < rest.size() && std::isxdigit(static_cast<unsigned char>(rest[at]));
  };
  std::string digits;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest[i] != '_' || !digit_at(i - 1) || !digit_at(i + 1)) digits += rest[i];
  }
  return digits;
}

std::optional<double> parse_real(const Value& input) {
  input.require_defined();
  if (input.is_number()) return static_cast<double>(input.as_number());
  if (!input.is(Kind::kString)) return std::nullopt;
  const std::string digits = plain_digits(input.as_text());
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc::invalid_argument || end != digits.data() + digits.size()) {
    return std::nullopt;
  }
  // Out of range, strtod gives infinity or zero, as Python does.
  return error == std::errc() ? value : std::strtod(digits.c_str(), nullptr);
}

std::optional<int64_t> parse_integer(const Text& text, int64_t base) {
  if (base < 2 || base > 36) return std::nullopt;
  std::string digits = plain_digits(text);
  const size_t sign = digits.starts_with('-') ? 1 : 0;
  const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
  if (digits.compare(sign, prefix.size(), prefix) == 0) digits.erase(sign, prefix.size());
  int64_t value = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value, static_cast<int>(base));
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

Value truncated(long double value) {
  if (!(value >= -0x1p63L && value < 0x1p63L)) fail("the integer does not fit in 64 bits");
  return Value::integer(static_cast<int64_t>(value));
}

Value to_integer(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"default", "base"});
  if (input.is(Kind::kHugeInt)) return input;
  if (input.is_integer()) return Value::integer(input.as_integer());
  if (input.is(Kind::kString)) {
    const auto parsed = parse_integer(input.as_text(), bound.integer_or(1, 10));
    if (parsed) return Value::integer(*parsed);
  }
  const auto real = parse_real(input);
  return real && std::isfinite(*real) ? truncated(*real) : bound.value_or(0, Value::integer(0));
}

Value to_real(const Value& input, const Arguments& arguments) {
  const Value absent = arguments.bind({"default"}).value_or(0, Value::real(0));
  const auto real = parse_real(input);
  return real ? Value::real(*real) : absent;
}

Value absolute(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return std::signbit(input.as_number()) ? negate(input) : add(input, Value::integer(0));
}

Value round(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"precision", "method"});
  const int64_t places = std::clamp<int64_t>(bound.integer_or(0, 0), -300, 300);
  const std::string_view method = bound.text(1).value_or(Text::borrow("common")).view();
  const auto value = static_cast<double>(input.as_number());
  if (method == "ceil" || method == "floor") {
    const double scale = std::pow(10.0, places);
    const double whole = method == "ceil" ? std::ceil(value * scale) : std::floor(value * scale);
    return Value::real(whole == 0 ? 0 : whole / scale);
  }
  if (method != "common") fail("round's method must be common, ceil or floor");
  if (places < 0) {
    const long double unit = std::pow(10.0L, -places);
    const long double rounded = std::nearbyint(input.as_number() / unit) * unit;
    return input.is(Kind::kFloat) ? Value::real(static_cast<double>(rounded)) : truncated(rounded);
  }
  if (!input.is(Kind::kFloat)) return to_integer(input, {});
  // Printing rounds the exact binary value, which scaling by ten would not.
  spend(places + 16);
  return Value::real(std::strtod(fmt::format("{:.{}f}", value, places).c_str(), nullptr));
}

constexpr Builtin kFilters[] = {
    {"int", to_integer}, {"float", to_real}, {"abs", absolute}, {"round", round}};

}  // namespace

Builtins number_filters() { return kFilters; }

}  // namespace lockstep::jinja
