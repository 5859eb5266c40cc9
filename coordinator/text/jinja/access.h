#pragma once

#include "coordinator/text/jinja/value.h"

// Reading the parts of a value. What is absent is undefined; reading from undefined fails.

namespace lockstep::jinja {

// `object.name`: a method, or else a dict's item.
Value get_attribute(const Value& object, const Text& name);
// `object[key]`: an item, or else a method.
Value get_item(const Value& object, const Value& key);
// `object[start:stop:step]`, with none for what was left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
// What a loop would visit. It uses up a generator.
List iterate(const Value& value);
int64_t length(const Value& value);

}  // namespace lockstep::jinja
