#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "base/error.h"

namespace lockstep::fuzz {

// An input that stands for several files or texts has this between them.
inline constexpr char kSeparator = '\x1e';

std::string join_parts(std::initializer_list<std::string_view> parts);

// These take from the front of `input`. Past its end they give nothing, and zero.
std::string_view take_part(std::string_view& input);
uint8_t take_byte(std::string_view& input);

std::vector<std::string_view> split_words(std::string_view words);

// A folder that holds these files and no others, until the next call. Empty ones are left out.
struct InputFile {
  const char* name;
  std::string_view bytes;
};
const std::filesystem::path& folder_with(std::initializer_list<InputFile> files);

// Goes by utf8proc, not by the code under test.
bool is_utf8(std::string_view bytes);
// Without the bytes that are not part of a character.
std::string only_utf8(std::string_view bytes);
// Cuts UTF-8 between characters, into pieces of about `longest` bytes at most.
std::vector<std::string_view> cut_text(std::string_view text, size_t longest, uint32_t seed);

// Whether it failed. Bad input is the fault of the input, so a failure says that.
template <class T>
bool refused(const Result<T>& result) {
  if (result) return false;
  const Error& error = result.error();
  LS_CHECK(error.code == ErrorCode::kInvalid || error.code == ErrorCode::kNotFound);
  LS_CHECK(!error.message.empty());
  return true;
}

// For fixtures, which must load.
template <class T>
T must(Result<T> result) {
  if (!result) check_failed(result.error().message.c_str(), __FILE__, __LINE__);
  return std::move(*result);
}

}  // namespace lockstep::fuzz
