#pragma once

#include <filesystem>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// The tokenizer of a Hugging Face checkpoint. Of its files, only tokenizer.json must exist.
Result<TokenizerSpec> read_tokenizer_folder(const std::filesystem::path& folder);

}  // namespace lockstep::bpe
