#include "checkpoint/hub/model_id.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace lockstep {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// The cache joins owner and name with "--", so the hub forbids it within them.
bool is_name(std::string_view text) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !text.empty() && text.size() <= 96 && std::ranges::all_of(text, allowed) &&
         !text.starts_with('.') && text.find("--") == kNowhere && text.find("..") == kNowhere;
}

bool is_revision(std::string_view text) {
  return !text.empty() && text.size() <= 200 && !text.starts_with('/') && !text.ends_with('/') &&
         !text.starts_with('.') && text.find("..") == kNowhere &&
         std::ranges::all_of(text, [](unsigned char c) { return c > ' '; });
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == kNowhere;
}

}  // namespace

std::optional<ModelId> parse_model_id(std::string_view text) {
  // Either suffix may come first, since Git allows no colon in a revision.
  const auto suffix = [&](char mark, char other) -> std::optional<std::string> {
    const size_t at = text.find(mark);
    if (at == kNowhere) return std::nullopt;
    const std::string_view rest = text.substr(at + 1);
    return std::string(rest.substr(0, rest.find(other)));
  };
  const std::optional<std::string> tag = suffix(':', '@');
  if (tag && !is_revision(*tag)) return std::nullopt;
  const std::string_view repository = text.substr(0, text.find_first_of(":@"));
  const size_t slash = repository.find('/');
  if (slash == kNowhere) return std::nullopt;
  ModelId id{.owner = std::string(repository.substr(0, slash)),
             .name = std::string(repository.substr(slash + 1)),
             .revision = suffix('@', ':').value_or("main"),
             .tag = tag.value_or("")};
  if (!is_name(id.owner) || !is_name(id.name) || !is_revision(id.revision)) return std::nullopt;
  return id;
}

bool stays_inside_folder(const std::string& name) {
  const std::filesystem::path path = name;
  return !name.empty() && path.is_relative() &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' '; }) &&
         std::none_of(path.begin(), path.end(),
                      [](const auto& part) { return part == ".." || part.empty(); });
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace lockstep
