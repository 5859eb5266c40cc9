#include "tests/fuzz/targets/input.h"

#include <utf8proc.h>

#include <algorithm>
#include <random>

#include "tests/support/temp_folder.h"

namespace lockstep::fuzz {
namespace {

std::string_view take_until(std::string_view& input, char end) {
  const std::string_view part = input.substr(0, input.find(end));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

// 0 if `bytes` does not begin with a character.
size_t character_size(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(data, std::ssize(bytes), &code), 0);
}

}  // namespace

std::string join_parts(std::initializer_list<std::string_view> parts) {
  std::string joined;
  for (const std::string_view part : parts) joined.append(part).push_back(kSeparator);
  joined.pop_back();
  return joined;
}

std::string_view take_part(std::string_view& input) { return take_until(input, kSeparator); }

uint8_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const char byte = input.front();
  input.remove_prefix(1);
  return static_cast<uint8_t>(byte);
}

std::vector<std::string_view> split_words(std::string_view words) {
  std::vector<std::string_view> list;
  while (!words.empty()) list.push_back(take_until(words, ' '));
  return list;
}

const std::filesystem::path& folder_with(std::initializer_list<InputFile> files) {
  static const TempFolder folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    std::filesystem::remove(entry.path());
  }
  for (const InputFile& file : files) {
    if (!file.bytes.empty()) folder.write(file.name, file.bytes);
  }
  return folder.path();
}

bool is_utf8(std::string_view bytes) { return only_utf8(bytes).size() == bytes.size(); }

std::string only_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t size = character_size(bytes);
    text += bytes.substr(0, size);
    bytes.remove_prefix(std::max<size_t>(size, 1));
  }
  return text;
}

std::vector<std::string_view> cut_text(std::string_view text, size_t longest, uint32_t seed) {
  std::minstd_rand random(seed);
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    size_t size = std::min<size_t>(1 + random() % longest, text.size());
    while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
    pieces.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return pieces;
}

}  // namespace lockstep::fuzz
