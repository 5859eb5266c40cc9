#pragma once

#include <string>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

// Python's str() and repr().
Text to_text(const Value& value);
Text to_repr(const Value& value);
std::string number_repr(const Value& number);

// A string as it is, or that many spaces.
Text indentation(const Value& width);

// to_text with HTML's special characters escaped, unless the value is markup already.
Text escape_html(const Value& value);

}  // namespace lockstep::jinja
