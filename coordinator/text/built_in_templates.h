#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// The Jinja text of a chat format whose makers publish a Python encoder and no template. `name` is
// a model's type, or a value of --chat-template.
std::optional<std::string> built_in_template(std::string_view name);

}  // namespace lockstep
