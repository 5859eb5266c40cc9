#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace lockstep {

// Takes little-endian fields from the front of some bytes. Past their end it gives zeros and empty
// texts, so check overran() once for a group of fields.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  bool overran() const { return overran_; }
  std::string_view rest() const { return rest_; }

  std::string_view bytes(uint64_t count) {
    overran_ |= count > rest_.size();
    const std::string_view taken = overran_ ? std::string_view() : rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T number() {
    static_assert(std::endian::native == std::endian::little);
    T value{};
    const std::string_view taken = bytes(sizeof(T));
    if (!taken.empty()) std::memcpy(&value, taken.data(), sizeof(T));
    return value;
  }

  // Without its newline.
  std::string_view line() {
    const std::string_view taken = bytes(rest_.find('\n'));
    bytes(1);
    return taken;
  }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

inline bool is_printable_ascii(char byte) { return byte >= ' ' && byte <= '~'; }

// A name from a file, made fit for a message.
inline std::string shown_name(std::string_view name) {
  constexpr size_t kMostShown = 200;
  std::string shown(name.substr(0, kMostShown));
  std::ranges::replace_if(shown, [](char byte) { return !is_printable_ascii(byte); }, '?');
  return shown;
}

}  // namespace lockstep
