#pragma once

#include "coordinator/text/jinja/builtins.h"

namespace lockstep::jinja {

// `pattern % values`
Text format_percent(const Text& pattern, const Value& values);

// `pattern.format(arguments...)`
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace lockstep::jinja
