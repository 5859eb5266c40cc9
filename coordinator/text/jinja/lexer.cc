#include "coordinator/text/jinja/lexer.h"

#include <algorithm>

#include "coordinator/text/jinja/literals.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

bool take(std::string_view& rest, std::string_view prefix) {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

// The - or + that may follow a tag's opening, or 0.
char take_control(std::string_view& rest) {
  return take(rest, "-") ? '-' : take(rest, "+") ? '+' : 0;
}

// Takes `closer` with its control sign, and the white space that they remove.
bool take_closer(std::string_view& rest, std::string_view closer, bool trims_newline) {
  std::string_view after = rest;
  const char control = take_control(after);
  if (!take(after, closer) || (control == '+' && !trims_newline)) return false;
  if (control == '-') after = without_leading_space(after);
  if (control == 0 && trims_newline) take(after, "\n");
  rest = after;
  return true;
}

// Takes the rest of a tag that holds nothing but `word`.
bool take_lone_word(std::string_view& rest, std::string_view word, bool trims_newline) {
  std::string_view after = without_leading_space(rest);
  if (!take(after, word)) return false;
  after = without_leading_space(after);
  if (!take_closer(after, "%}", trims_newline)) return false;
  rest = after;
  return true;
}

std::string_view take_name(std::string_view& rest) {
  size_t end = 0;
  for (size_t at = 0; at < rest.size(); end = at) {
    const char32_t code = next_code_point(rest, at);
    if (code != '_' && !is_letter(code) && !is_digit(code)) break;
  }
  const std::string_view name = rest.substr(0, end);
  rest.remove_prefix(end);
  return name;
}

// Every line ending becomes \n, and the last is dropped.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source)
      : source_(source), rest_(source), counted_(source.data()) {}

  std::vector<Token> run() {
    if (const size_t valid = valid_prefix(source_); valid < source_.size()) {
      rest_.remove_prefix(valid);
      update_line();
      fail("the template is not valid UTF-8");
    }
    while (!rest_.empty()) lex_data_and_tag();
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void update_line() {
    line_ += static_cast<int>(std::count(counted_, rest_.data(), '\n'));
    counted_ = rest_.data();
    Workspace::current().line = line_;
  }

  void emit(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void emit_data(std::string_view data, char control, bool before_print) {
    if (control == '-') data = without_trailing_space(data);
    if (control == 0 && !before_print) {
      const size_t last_line = data.rfind('\n') + 1;
      const bool starts_line =
          last_line > 0 || data.data() == source_.data() || data.data()[-1] == '\n';
      if (starts_line && without_leading_space(data.substr(last_line)).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) emit(TokenKind::kData, data);
  }

  void lex_data_and_tag() {
    size_t at = rest_.find('{');
    while (at < rest_.size() - 1 && std::string_view("{%#").find(rest_[at + 1]) == kNowhere) {
      at = rest_.find('{', at + 1);
    }
    if (at >= rest_.size() - 1) {
      emit(TokenKind::kData, rest_);
      rest_.remove_prefix(rest_.size());
      return;
    }
    const std::string_view data = rest_.substr(0, at);
    const char opener = rest_[at + 1];
    rest_.remove_prefix(at + 2);
    emit_data(data, take_control(rest_), opener == '{');
    update_line();
    if (opener == '#') return skip_comment();
    if (opener == '%' && take_lone_word(rest_, "raw", false)) return lex_raw();
    lex_tag(opener == '{');
  }

  void skip_comment() {
    const size_t end = find(rest_, "#}");
    if (end == kNowhere) fail("the comment is not closed");
    const bool controlled = end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    rest_.remove_prefix(controlled ? end - 1 : end);
    take_closer(rest_, "#}", true);
  }

  void lex_raw() {
    for (size_t at = 0; (at = find(rest_, "{%", at)) != kNowhere; at += 2) {
      std::string_view after = rest_.substr(at + 2);
      const char control = take_control(after);
      if (!take_lone_word(after, "endraw", true)) continue;
      emit_data(rest_.substr(0, at), control, false);
      rest_ = after;
      return;
    }
    fail("'raw' lacks its 'endraw'");
  }

  void lex_tag(bool prints) {
    emit(prints ? TokenKind::kPrintBegin : TokenKind::kTagBegin, prints ? "{{" : "{%");
    const std::string_view closer = prints ? "}}" : "%}";
    const int opened = line_;
    closers_.clear();
    while (true) {
      rest_ = without_leading_space(rest_);
      if (rest_.empty()) {
        Workspace::current().line = opened;
        fail("the tag lacks its '{}'", closer);
      }
      update_line();
      if (closers_.empty() && take_closer(rest_, closer, !prints)) break;
      lex_token();
    }
    emit(prints ? TokenKind::kPrintEnd : TokenKind::kTagEnd, closer);
  }

  void lex_token() {
    if (rest_[0] == '\'' || rest_[0] == '"') return emit(TokenKind::kString, take_string(rest_));
    if (rest_[0] >= '0' && rest_[0] <= '9') {
      const Token number = take_number(rest_, rest_.data()[-1] == '.');
      return emit(number.kind, number.text);
    }
    if (const auto name = take_name(rest_); !name.empty()) return emit(TokenKind::kName, name);
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (take(rest_, pair)) return emit(TokenKind::kSymbol, pair);
    }
    const std::string_view symbol = rest_.substr(0, offset_of(rest_, 1));
    if (find("+-/*%~<>=.:|,()[]{}", symbol) == kNowhere) fail("unexpected '{}'", symbol);
    balance(symbol[0]);
    emit(TokenKind::kSymbol, symbol);
    rest_.remove_prefix(1);
  }

  // Inside brackets, }} does not close the tag.
  void balance(char symbol) {
    constexpr std::string_view kOpening = "([{";
    constexpr std::string_view kClosing = ")]}";
    if (const size_t at = kOpening.find(symbol); at != kNowhere) closers_ += kClosing[at];
    if (kClosing.find(symbol) == kNowhere) return;
    if (!closers_.ends_with(symbol)) fail("unexpected '{}'", symbol);
    closers_.pop_back();
  }

  std::string_view source_;
  std::string_view rest_;
  const char* counted_;  // line_ is the line of this byte
  int line_ = 1;
  std::string closers_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(normalize_lines(source)).run(); }

}  // namespace lockstep::jinja
