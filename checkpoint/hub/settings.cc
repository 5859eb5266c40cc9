#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>

#include "system/text_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

// The first of these variables that is set and not empty.
std::optional<std::string> variable(Names names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value && *value) return value;
  }
  return std::nullopt;
}

bool is_on(Names names) {
  std::string value = variable(names).value_or("");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_dir : "/";
}

fs::path path_variable(Names names, const fs::path& otherwise) {
  const auto value = variable(names);
  if (!value) return otherwise;
  return value->starts_with("~/") ? home_folder() / value->substr(2) : fs::path(*value);
}

Result<std::string> read_token(const fs::path& hf_home) {
  auto token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!token) {
    token = read_text_file(path_variable({"HF_TOKEN_PATH"}, hf_home / "token")).value_or("");
  }
  std::erase_if(*token, [](unsigned char c) { return std::isspace(c); });
  if (!std::ranges::all_of(*token, [](unsigned char c) { return std::isgraph(c); })) {
    return invalid("the Hugging Face token has characters that no token has");
  }
  return *token;
}

}  // namespace

Result<HubSettings> read_hub_settings() {
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path hf_home = path_variable({"HF_HOME"}, caches / "huggingface");
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    return invalid("HF_ENDPOINT must begin with https:// or http://");
  }
  LS_ASSIGN(settings.token, read_token(hf_home));
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub");
  settings.ca_file = variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or("");
  settings.ca_folder = variable({"SSL_CERT_DIR"}).value_or("");
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.show_progress = !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("");
  if (const long seconds = std::strtol(timeout.c_str(), nullptr, 10); seconds > 0) {
    settings.stall_seconds = static_cast<int>(std::min(seconds, 3600L));
  }
  return settings;
}

}  // namespace lockstep
