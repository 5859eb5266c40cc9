#include "coordinator/text/jinja/text.h"

namespace lockstep::jinja {

Text Text::operator+(const Text& tail) const {
  Workspace::current().check_text_size(size() + tail.size());
  return Text(bytes_ + tail.bytes_);
}

TextBuilder& TextBuilder::operator<<(std::string_view bytes) {
  Workspace& workspace = Workspace::current();
  workspace.check_text_size(bytes_.size() + bytes.size());
  workspace.charge(bytes.size());
  workspace.spend(1);
  bytes_ += bytes;
  return *this;
}

void TextBuilder::repeat(const Text& text, size_t count) {
  if (text.empty()) return;
  // The first check keeps the product from overflowing.
  Workspace::current().check_text_size(count);
  Workspace::current().check_text_size(count * text.size());
  for (size_t i = 0; i < count; ++i) *this << text;
}

}  // namespace lockstep::jinja
