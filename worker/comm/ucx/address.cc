#include "worker/comm/ucx/address.h"

#include <xxhash.h>

#include <random>

namespace lockstep::ucx {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);

std::string bytes_of(uint64_t word) { return {reinterpret_cast<const char*>(&word), kWordBytes}; }

std::string checksum(std::string_view bytes) {
  return bytes_of(XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace

std::string wrap_address(std::string_view native) {
  std::random_device random;
  const std::string body = bytes_of(uint64_t{random()} << 32 | random()).append(native);
  return checksum(body) + body;
}

Result<std::string_view> unwrap_address(std::string_view address) {
  if (address.size() <= 2 * kWordBytes ||
      !address.starts_with(checksum(address.substr(kWordBytes)))) {
    return invalid("its {} bytes are not a mesh address", address.size());
  }
  return address.substr(2 * kWordBytes);
}

uint64_t group_id(std::span<const std::string> addresses) {
  uint64_t id = 0;
  for (const std::string& address : addresses) {
    id = XXH3_64bits_withSeed(address.data(), address.size(), id);
  }
  return id;
}

}  // namespace lockstep::ucx
