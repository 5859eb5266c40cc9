#include "coordinator/text/jinja/text_search.h"

#include <string.h>

#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

// `text` without the code points at one end for which `drop` holds.
template <class Predicate>
Text drop_while(const Text& text, Side side, Predicate drop) {
  const bool left = side == Side::kLeft;
  size_t border = left ? 0 : text.size();
  for (size_t at = border; at != (left ? text.size() : 0); border = at) {
    if (!drop(left ? next_code_point(text.view(), at) : previous_code_point(text.view(), at)))
      break;
  }
  const Text kept = left ? text.from(border) : text.part(0, border);
  spend(1 + (text.size() - kept.size()) / 4);
  return kept;
}

void split_at_spaces(Text rest, int64_t limit, Side side, ListBuilder& parts) {
  for (rest = strip(rest, side); !rest.empty() && limit-- != 0;) {
    const Text after = drop_while(rest, side, [](char32_t code) { return !is_space(code); });
    parts.add(side == Side::kLeft ? rest.part(0, rest.size() - after.size())
                                  : rest.from(after.size()));
    rest = strip(after, side);
  }
  if (!rest.empty()) parts.add(rest);
}

void split_at(Text rest, std::string_view separator, int64_t limit, Side side, ListBuilder& parts) {
  if (separator.empty()) fail("the separator is empty");
  const bool left = side == Side::kLeft;
  while (limit-- != 0) {
    const size_t at = left ? find(rest.view(), separator) : find_last(rest.view(), separator);
    if (at == kNowhere) break;
    const Text before = rest.part(0, at);
    const Text after = rest.from(at + separator.size());
    parts.add(left ? before : after);
    rest = left ? after : before;
  }
  parts.add(rest);
}

}  // namespace

size_t find(std::string_view text, std::string_view wanted, size_t from) {
  if (from + wanted.size() > text.size()) return kNowhere;
  if (wanted.empty()) return from;
  // Unlike string_view::find, memmem takes linear time on any input.
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size()));
  const size_t at = found ? found - text.data() : text.size();
  spend_scanning(at - from + wanted.size());
  return found ? at : kNowhere;
}

size_t find_last(std::string_view text, std::string_view wanted) {
  if (wanted.size() > text.size()) return kNowhere;
  if (wanted.empty()) return text.size();
  for (size_t at = text.size() - wanted.size() + 1; at-- > 0;) {
    if (at % 16 == 0) spend(1);
    if (text[at] != wanted[0]) continue;
    spend_scanning(wanted.size());
    if (text.substr(at).starts_with(wanted)) return at;
  }
  return kNowhere;
}

Text strip(const Text& text, Side side, std::optional<Text> characters) {
  if (side == Side::kBoth) {
    return strip(strip(text, Side::kLeft, characters), Side::kRight, characters);
  }
  if (!characters) return drop_while(text, side, is_space);
  return drop_while(text, side, [&](char32_t code) {
    return find(characters->view(), encode(code)) != kNowhere;
  });
}

List split(const Text& text, std::optional<Text> separator, int64_t limit, Side side) {
  if (limit < 0) limit = INT64_MAX;
  ListBuilder parts;
  if (separator) {
    split_at(text, separator->view(), limit, side, parts);
  } else {
    split_at_spaces(text, limit, side, parts);
  }
  if (side == Side::kRight) parts.reverse();
  return parts.finish();
}

List split_lines(const Text& text, bool keep_ends) {
  ListBuilder lines;
  for (Text rest = text; !rest.empty();) {
    const Text after = drop_while(rest, Side::kLeft, [](char32_t c) { return !is_line_break(c); });
    const size_t end = rest.size() - after.size();
    size_t next = end + (after.view().starts_with("\r\n") ? 1 : 0);
    if (!after.empty()) next_code_point(rest.view(), next);
    lines.add(rest.part(0, keep_ends ? next : end));
    rest = rest.from(next);
  }
  return lines.finish();
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
  if (limit < 0) limit = INT64_MAX;
  TextBuilder out;
  size_t copied = 0;
  for (size_t at = 0; limit-- > 0 && (at = find(text.view(), old.view(), at)) != kNowhere;) {
    out << text.part(copied, at) << replacement;
    copied = at += old.size();
    if (old.empty() && at == text.size()) break;
    if (old.empty()) next_code_point(text.view(), at);
  }
  return (out << text.from(copied)).finish();
}

size_t offset_of(std::string_view text, int64_t bound) {
  size_t at = bound < 0 ? text.size() : 0;
  const size_t start = at;
  for (; bound > 0 && at < text.size(); --bound) next_code_point(text, at);
  for (; bound < 0 && at > 0; ++bound) previous_code_point(text, at);
  spend((start > at ? start - at : at) / 4);
  return at;
}

}  // namespace lockstep::jinja
