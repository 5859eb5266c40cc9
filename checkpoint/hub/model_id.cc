#include "checkpoint/hub/model_id.h"

#include <algorithm>
#include <cctype>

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
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const size_t slash = repository.find('/');
  if (slash == kNowhere) return std::nullopt;
  ModelId id{.owner = std::string(repository.substr(0, slash)),
             .name = std::string(repository.substr(slash + 1)),
             .revision = std::string(at == kNowhere ? "main" : text.substr(at + 1))};
  if (!is_name(id.owner) || !is_name(id.name) || !is_revision(id.revision)) return std::nullopt;
  return id;
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace lockstep
