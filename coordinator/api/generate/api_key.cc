#include "coordinator/api/generate/api_key.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>

namespace lockstep {
namespace {

// All of `key` is read whatever the length of `given`, so a guess does not find the key's length.
bool matches(std::string_view key, std::string_view given) {
  std::string fitted(given.substr(0, key.size()));
  fitted.resize(key.size());
  const int different = CRYPTO_memcmp(fitted.data(), key.data(), key.size());
  return (different | static_cast<int>(given.size() != key.size())) == 0;
}

}  // namespace

Status check_api_key(const ApiKeys& keys, std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (keys.empty()) return {};
  if (authorization.size() < kScheme.size() ||
      strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) != 0) {
    return denied("this server needs an API key, sent as \"Authorization: Bearer KEY\"");
  }
  const std::string_view given = authorization.substr(
      std::min(authorization.size(), authorization.find_first_not_of(' ', kScheme.size())));
  bool admitted = false;
  for (const std::string& key : keys) admitted |= matches(key, given);
  if (!admitted) return denied("the API key is wrong");
  return {};
}

}  // namespace lockstep
