#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// What a tokenizer.json says. A step or option that we do not implement is refused by name.
Result<TokenizerSpec> read_tokenizer_json(const nlohmann::json& file);

// An added token as any of the files writes one: a string, or an object with flags.
Result<AddedToken> read_added_token(const nlohmann::json& token, bool special_by_default);

}  // namespace lockstep::bpe
