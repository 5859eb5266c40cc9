#pragma once

#include <compare>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

bool equal(const Value& left, const Value& right);

// Python's `is`. Equal numbers or strings of one type count as one object.
bool identical(const Value& left, const Value& right);

// Fails on values that Python does not order.
std::partial_ordering order(const Value& left, const Value& right);

// `item in container`
bool contains(const Value& container, const Value& item);

}  // namespace lockstep::jinja
