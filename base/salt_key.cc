#include "base/salt_key.h"

#include <openssl/sha.h>

#include <cstring>

#include "base/check.h"

namespace lockstep {

std::array<uint64_t, 2> salt_key(std::string_view cache_salt) {
  std::array<uint64_t, 2> key{};
  if (cache_salt.empty()) return key;
  unsigned char digest[SHA256_DIGEST_LENGTH];
  const bool hashed = SHA256(reinterpret_cast<const unsigned char*>(cache_salt.data()),
                             cache_salt.size(), digest) != nullptr;
  LS_CHECK(hashed);
  std::memcpy(key.data(), digest, sizeof key);
  return key;
}

}  // namespace lockstep
