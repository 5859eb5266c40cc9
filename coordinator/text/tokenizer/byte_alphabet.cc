#include "coordinator/text/tokenizer/byte_alphabet.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

// A printable Latin-1 byte stands for itself. The others take U+0100 onward, in order.
constexpr auto kCodeOfByte = [] {
  std::array<char32_t, 256> codes{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < codes.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    codes[byte] = printable ? byte : spare++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<int, 0x144> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) append_character(kCodeOfByte[byte], spelling);
  return spelling;
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code, size] = first_character(spelling);
    if (code >= kByteOfCode.size() || kByteOfCode[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[code]);
    spelling.remove_prefix(size);
  }
  return bytes;
}

std::string to_byte_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_byte_token(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) {
    return std::nullopt;
  }
  unsigned char byte = 0;
  const char* end = &spelling[5];
  if (std::from_chars(&spelling[3], end, byte, 16).ptr != end) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace lockstep::bpe
