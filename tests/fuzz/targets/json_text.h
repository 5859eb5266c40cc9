#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace lockstep::fuzz {

// `text` is valid.
std::shared_ptr<const nlohmann::ordered_json> parse_json(std::string_view text);

// By RFC 8259's grammar, which allows 1e999 and the escape of half a surrogate pair.
bool is_json(std::string_view text);

}  // namespace lockstep::fuzz
