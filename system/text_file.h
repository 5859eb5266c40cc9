#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/error.h"

namespace lockstep {

// A text file of at most 512 MiB as UTF-8. A byte-order mark selects UTF-8 or UTF-16 and is
// dropped, and CRLF becomes LF, so that what Windows editors save reads like the original.
// A missing file is ErrorCode::kNotFound.
Result<std::string> read_text_file(const std::filesystem::path& path);

// Errors name the file, line and column.
Result<nlohmann::json> read_json_file(const std::filesystem::path& path);

}  // namespace lockstep
