#include "system/text_file.h"

#include <iconv.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

constexpr uintmax_t kMaxBytes = uintmax_t{512} << 20;

Result<std::string> utf16_to_utf8(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", bytes[0] == '\xff' ? "UTF-16LE" : "UTF-16BE");
  if (reinterpret_cast<intptr_t>(converter) == -1) return invalid("save it as UTF-8, not UTF-16");
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return invalid("invalid UTF-16 at byte {}", bytes.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

void drop_carriage_returns(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

}  // namespace

Result<std::string> read_text_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory) {
    return not_found("{} does not exist", path.string());
  }
  if (error) return invalid("cannot read {}: {}", path.string(), error.message());
  if (size > kMaxBytes) {
    return invalid("{} has {} bytes; the limit is {}", path.string(), size, kMaxBytes);
  }
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    return invalid("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    auto decoded = utf16_to_utf8(std::move(text));
    if (!decoded) return within(path.string(), decoded.error());
    text = std::move(*decoded);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  drop_carriage_returns(text);
  return text;
}

Result<nlohmann::json> read_json_file(const std::filesystem::path& path) {
  LS_ASSIGN(const std::string text, read_text_file(path));
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.kind.id] reason"
    return invalid("{} is not valid JSON: {}", path.string(), what.substr(what.find(' ') + 1));
  }
}

}  // namespace lockstep
