#pragma once

#include <string_view>

#include "base/error.h"
#include "grammar/rules.h"

namespace lockstep::grammar {

// Adds the rules of a client's GBNF, and gives its `root`.
Result<Term> write_ebnf(Rules& rules, std::string_view source);

}  // namespace lockstep::grammar
