#pragma once

#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

// The binary operator spelled `symbol` ("+", "<=", "not in"), other than `and` and `or`.
// Integers have 64 bits, and a result that needs more fails.
Operator find_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& value);

}  // namespace lockstep::jinja
