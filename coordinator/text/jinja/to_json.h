#pragma once

#include "coordinator/text/jinja/builtins.h"

namespace lockstep::jinja {

// transformers' `tojson` filter, which is Python's json.dumps with ensure_ascii off by default.
Value to_json(const Value& value, const Arguments& arguments);

}  // namespace lockstep::jinja
