#pragma once

#include <string_view>

#include "base/error.h"
#include "grammar/rules.h"
#include "grammar/scalars.h"
#include "grammar/shape.h"

// Writes the rules of a JSON schema. They admit only valid values, though not every one.
//
// XGrammar's own conversion is not used. It passes over keywords that it lacks, and lets raw
// control characters and lone surrogates into strings.
namespace lockstep::grammar {

Result<Term> write_schema(Rules& rules, Scalars& scalars, std::string_view schema);
// Only objects. With `tags`, their members are written between those instead.
Result<Term> write_arguments(Rules& rules, Scalars& scalars, std::string_view schema,
                             const ArgumentTags* tags);
// As element_arguments describes them.
Result<Term> write_elements(Rules& rules, Scalars& scalars, std::string_view schema,
                            std::string_view prefix);

}  // namespace lockstep::grammar
