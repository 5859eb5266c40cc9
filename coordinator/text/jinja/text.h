#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/byte_range.h"
#include "coordinator/text/jinja/run.h"

// The only two ways to make a string. Each byte remembers whether it is foreign, that is, from the
// input and not from the template. So bytes that pass from one string to another do so as a Text or
// through `derive`, and only bytes that the interpreter invents arrive as a string_view.

namespace lockstep::jinja {

// Immutable, valid UTF-8.
class Text {
 public:
  Text() = default;

  // The bytes must outlive the rendering.
  static Text borrow(std::string_view bytes) { return {{bytes.data(), bytes.size()}, nullptr}; }
  static Text borrow_foreign(std::string_view bytes) {
    return {{bytes.data(), bytes.size()}, &kAllForeign};
  }

  std::string_view view() const { return {bytes_.begin(), bytes_.size()}; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  // Offsets are in bytes, on the borders of code points.
  Text part(size_t begin, size_t end) const;
  Text from(size_t begin) const { return part(begin, size()); }
  bool has_foreign(size_t begin, size_t end) const;

  Text operator+(const Text& tail) const;

 private:
  friend class TextBuilder;
  using Marks = Run<char>;  // 1 for each foreign byte, and 0 for each other

  static const Marks kAllForeign;

  Text(Run<char> bytes, const Marks* marks) : bytes_(bytes), marks_(marks) {}

  bool mixed() const { return marks_ && marks_ != &kAllForeign; }
  Marks marks() const;

  Run<char> bytes_;
  const Marks* marks_ = nullptr;  // null: no byte is foreign
};

class TextBuilder {
 public:
  TextBuilder& operator<<(const Text& text);
  TextBuilder& operator<<(std::string_view bytes);
  // Adds bytes that were computed from others.
  void derive(std::string_view bytes, bool foreign);

  void repeat(const Text& text, size_t count);

  Text finish() const;
  std::string release() { return std::move(bytes_); }
  std::vector<ByteRange> release_foreign() { return std::move(foreign_); }

 private:
  std::string bytes_;
  std::vector<ByteRange> foreign_;  // ascending; no two touch
};

}  // namespace lockstep::jinja
