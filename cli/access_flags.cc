#include "cli/access_flags.h"

#include <algorithm>
#include <cctype>

#include "cli/flags.h"
#include "system/text_file.h"

namespace lockstep {
namespace {

std::string_view trimmed(std::string_view text, std::string_view margin = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(margin), text.size()));
  return text.substr(0, text.find_last_not_of(margin) + 1);
}

// A text without a key is refused, since it would leave the server open to all.
Status add_keys(std::vector<std::string>& keys, std::string_view text, bool has_comments) {
  const size_t before = keys.size();
  for (const std::string_view line : split_list(text, '\n')) {
    const std::string_view key = trimmed(line);
    if (!key.empty() && !(has_comments && key.starts_with('#'))) keys.emplace_back(key);
  }
  if (keys.size() == before) return invalid("expected a key on each line, and found none");
  return {};
}

// Browsers send scheme://host[:port] in lower case, with no slash at the end.
Result<std::string> parse_origin(std::string_view text) {
  std::string origin(text.ends_with('/') ? text.substr(0, text.size() - 1) : text);
  for (char& c : origin) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t scheme = origin.find("://");
  const bool shaped = scheme != origin.npos && origin.find('/', scheme + 3) == origin.npos &&
                      std::ranges::all_of(origin, [](char c) { return c > ' ' && c != '*'; });
  if (origin == "*" || shaped) return origin;
  return invalid("expected * or origins such as https://example.org, and got '{}'", text);
}

// vLLM takes a JSON list.
Result<std::vector<std::string>> parse_origins(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::string> origins;
  if (trimmed(text).empty()) return origins;
  for (const std::string_view piece : split_list(text)) {
    LS_ASSIGN(origins.emplace_back(), parse_origin(trimmed(piece, " \"")));
  }
  return origins;
}

}  // namespace

Result<std::string> first_api_key(std::string_view lines) {
  if (lines.empty()) return std::string();
  std::vector<std::string> keys;
  LS_TRY(add_keys(keys, lines, false));
  return keys.front();
}

std::vector<Flag> access_flags(ApiOptions& api, TlsFiles& tls_paths) {
  const auto set_keys = [&api](const std::string& text) {
    return text.empty() ? Status() : add_keys(api.api_keys, text, false);
  };
  const auto read_keys = [&api](const std::string& path) -> Status {
    LS_ASSIGN(const std::string text, read_text_file(path));
    return add_keys(api.api_keys, text, true);
  };
  return {
      {"api-key", "KEY", "a key that admits clients; repeat it for more [LOCKSTEP_API_KEY]",
       set_keys, Flag::Form::kLines, kApiKeyVariable},
      {"api-key-file", "FILE", "further keys, one on each line", read_keys},
      {"ssl-certfile", "FILE", "use TLS for HTTP and gRPC, with this certificate chain in PEM",
       verbatim(tls_paths.certificate)},
      {"ssl-keyfile", "FILE", "its private key", verbatim(tls_paths.key)},
      {"ssl-ca-certs", "FILE", "admit only clients whose certificates this has signed",
       verbatim(tls_paths.authority)},
      {"max-connections", "N", "on each port of clients [8192, or what `ulimit -n` allows]",
       parsed(api.max_connections, parse_int, 1, 1 << 24)},
      {"receive-timeout", "SECONDS",
       "for an HTTP head or a gRPC request, or a pause in a body [60]",
       parsed(api.receive_timeout, parse_seconds, 0.1)},
      {"allowed-origins", "ORIGINS", "of the web pages that may call the HTTP port, or * [none]",
       parsed(api.allowed_origins, parse_origins), Flag::Form::kList},
  };
}

}  // namespace lockstep
