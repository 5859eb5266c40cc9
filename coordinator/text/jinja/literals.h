#pragma once

#include <string>
#include <string_view>

#include "coordinator/text/jinja/lexer.h"

// Each reads the literal at the start of `rest`, and removes it.

namespace lockstep::jinja {

std::string take_string(std::string_view& rest);

// Digits after a dot are an index, as in `pair.0.1`. An integer's text is given in base 10.
Token take_number(std::string_view& rest, bool after_dot);

}  // namespace lockstep::jinja
