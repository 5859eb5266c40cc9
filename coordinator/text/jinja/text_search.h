#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "coordinator/text/jinja/value.h"

// Python's ways to search and cut a string. A negative `limit` is no limit.

namespace lockstep::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

size_t find(std::string_view text, std::string_view wanted, size_t from = 0);
size_t find_last(std::string_view text, std::string_view wanted);

enum class Side { kLeft, kRight, kBoth };

// Removes any of `characters`, or white space.
Text strip(const Text& text, Side side, std::optional<Text> characters = {});

// At each `separator`, or at runs of white space, working from `side`.
List split(const Text& text, std::optional<Text> separator, int64_t limit, Side side);
List split_lines(const Text& text, bool keep_ends);

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);

// The byte offset of a slice's bound, which counts code points, from the end if negative.
size_t offset_of(std::string_view text, int64_t bound);

}  // namespace lockstep::jinja
