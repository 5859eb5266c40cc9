#pragma once

#include <filesystem>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// False for a GGUF model that takes only token ids.
Result<bool> gguf_has_tokenizer(const std::filesystem::path& file);

Result<TokenizerSpec> read_gguf_tokenizer(const std::filesystem::path& file);

}  // namespace lockstep::bpe
