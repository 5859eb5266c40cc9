#include "coordinator/text/jinja/text.h"

#include <algorithm>

namespace lockstep::jinja {

const Text::Marks Text::kAllForeign;

Text Text::part(size_t begin, size_t end) const {
  return {bytes_.part(begin, end), mixed() ? make(marks_->part(begin, end)) : marks_};
}

bool Text::has_foreign(size_t begin, size_t end) const {
  if (!mixed()) return marks_ != nullptr;
  return std::string_view(marks_->begin() + begin, end - begin).find('\1') !=
         std::string_view::npos;
}

Text::Marks Text::marks() const {
  if (mixed()) return *marks_;
  char* marks = allocate<char>(size());
  std::fill_n(marks, size(), marks_ ? '\1' : '\0');
  return {marks, size()};
}

Text Text::operator+(const Text& tail) const {
  Workspace::current().check_text_size(size() + tail.size());
  if (empty()) return tail;
  if (tail.empty()) return *this;
  const bool uniform = !mixed() && marks_ == tail.marks_;
  return {bytes_ + tail.bytes_, uniform ? marks_ : make(marks() + tail.marks())};
}

TextBuilder& TextBuilder::operator<<(const Text& text) {
  if (!text.mixed()) {
    derive(text.view(), text.marks_ != nullptr);
    return *this;
  }
  const std::string_view marks(text.marks_->begin(), text.size());
  for (size_t at = 0; at < marks.size();) {
    const bool foreign = marks[at] != '\0';
    const size_t end = std::min(marks.find(foreign ? '\0' : '\1', at), marks.size());
    derive(text.view().substr(at, end - at), foreign);
    at = end;
  }
  return *this;
}

void TextBuilder::derive(std::string_view bytes, bool foreign) {
  const size_t begin = bytes_.size();
  *this << bytes;
  if (!foreign || bytes.empty()) return;
  if (foreign_.empty() || foreign_.back().end != begin) {
    Workspace::current().charge(sizeof(ByteRange));
    foreign_.push_back({.begin = begin});
  }
  foreign_.back().end = bytes_.size();
}

Text TextBuilder::finish() const {
  const size_t size = bytes_.size();
  const auto bytes = Run<char>::copy(bytes_.data(), size);
  if (foreign_.empty()) return {bytes, nullptr};
  if (foreign_.front() == ByteRange{0, size}) return {bytes, &Text::kAllForeign};
  char* marks = allocate<char>(size);
  std::fill_n(marks, size, '\0');
  for (const auto [begin, end] : foreign_) std::fill(marks + begin, marks + end, '\1');
  return {bytes, make(Text::Marks(marks, size))};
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
