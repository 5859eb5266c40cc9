#pragma once

#include <string>
#include <string_view>

#include "coordinator/text/jinja/run.h"

// The only two ways to make a string. Bytes that pass from one string to another do so as a Text,
// and bytes that the interpreter invents arrive as a string_view.

namespace lockstep::jinja {

// Immutable, valid UTF-8.
class Text {
 public:
  Text() = default;

  // The bytes must outlive the rendering.
  static Text borrow(std::string_view bytes) { return Text({bytes.data(), bytes.size()}); }

  std::string_view view() const { return {bytes_.begin(), bytes_.size()}; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  // Offsets are in bytes, on the borders of code points.
  Text part(size_t begin, size_t end) const { return Text(bytes_.part(begin, end)); }
  Text from(size_t begin) const { return part(begin, size()); }

  Text operator+(const Text& tail) const;

 private:
  friend class TextBuilder;
  explicit Text(Run<char> bytes) : bytes_(bytes) {}

  Run<char> bytes_;
};

class TextBuilder {
 public:
  TextBuilder& operator<<(const Text& text) { return *this << text.view(); }
  TextBuilder& operator<<(std::string_view bytes);

  void repeat(const Text& text, size_t count);

  Text finish() const { return Text(Run<char>::copy(bytes_.data(), bytes_.size())); }
  std::string release() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

}  // namespace lockstep::jinja
