#include "coordinator/api/generate/api_key.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>

namespace lockstep {

Status check_api_key(std::string_view key, std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (key.empty()) return {};
  if (authorization.size() < kScheme.size() ||
      strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) != 0) {
    return denied("this server needs an API key, sent as \"Authorization: Bearer KEY\"");
  }
  const std::string_view given = authorization.substr(
      std::min(authorization.size(), authorization.find_first_not_of(' ', kScheme.size())));
  if (given.size() != key.size() || CRYPTO_memcmp(given.data(), key.data(), key.size()) != 0) {
    return denied("the API key is wrong");
  }
  return {};
}

}  // namespace lockstep
