#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

// Readers for the text of a flag. An error says what was expected and what came.

namespace lockstep {

Result<int> parse_int(std::string_view text, int least, int most);
Result<double> parse_number(std::string_view text, double least, double most);
Result<uint64_t> parse_seed(std::string_view text);
Result<bool> parse_bool(std::string_view text);
Result<std::chrono::milliseconds> parse_seconds(std::string_view text, double least);

// From 1 to `most`, with an optional unit. As in vLLM, k, m, g and t count in thousands and K, M, G
// and T in 1,024s. KiB to TiB and kB to TB mean what they say.
Result<int64_t> parse_size(std::string_view text, int64_t most);

// The index of `text` among `choices`.
Result<int> parse_choice(std::string_view text, const std::vector<std::string_view>& choices);

// The pieces of `text` between separators, empty ones included.
std::vector<std::string_view> split_list(std::string_view text, char separator = ',');

// A name or an address; an IPv6 address may be in brackets, which are dropped.
Result<std::string> parse_host(std::string_view text);

// "auto", "cpu", "cuda" or "cuda:N"; and several of those, separated by commas.
Result<std::string> parse_device(std::string_view text);
Result<std::vector<std::string>> parse_devices(std::string_view text);

}  // namespace lockstep
