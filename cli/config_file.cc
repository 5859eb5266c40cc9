#include "cli/config_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <charconv>
#include <filesystem>
#include <map>
#include <sstream>
#include <utility>

#include "system/text_file.h"

namespace lockstep {
namespace {

using Shape = ConfigEntry::Shape;
using YAML::anchor_t;
using YAML::Mark;
using Style = YAML::EmitterStyle::value;

constexpr size_t kMaxBytes = 256 << 10;
constexpr int kMaxDepth = 16;

// Keeps the keys of the top map, and their texts. It refuses as the parser does, by throwing.
class EntryReader final : public YAML::EventHandler {
 public:
  std::vector<ConfigEntry> entries;

  void OnDocumentStart(const Mark&) override {}
  void OnDocumentEnd() override {}

  void OnNull(const Mark& mark, anchor_t anchor) override {
    if (depth_ > 0) add(mark, anchor, {});  // at the top, it is a file of comments
  }

  void OnScalar(const Mark& mark, const std::string&, anchor_t anchor,
                const std::string& text) override {
    add(mark, anchor, {.values = {text}});
  }

  // What was not kept is a map, a part of one, or a list that holds this very alias.
  void OnAlias(const Mark& mark, anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    add(mark, YAML::NullAnchor,
        found == anchors_.end() ? ConfigEntry{.shape = Shape::kNested} : found->second);
  }

  void OnSequenceStart(const Mark& mark, const std::string&, anchor_t anchor, Style) override {
    add(mark, YAML::NullAnchor, {.shape = Shape::kList});
    if (depth_ == 1) list_anchor_ = anchor;
    descend(mark);
  }

  void OnSequenceEnd() override {
    if (--depth_ == 1 && list_anchor_ != YAML::NullAnchor) anchors_[list_anchor_] = entries.back();
  }

  void OnMapStart(const Mark& mark, const std::string&, anchor_t, Style) override {
    if (depth_ > 0) add(mark, YAML::NullAnchor, {.shape = Shape::kNested});
    if (depth_ == 0 && !entries.empty()) throw YAML::Exception(mark, "a second document begins");
    descend(mark);
  }

  void OnMapEnd() override { --depth_; }

 private:
  void descend(const Mark& mark) {
    if (++depth_ <= kMaxDepth) return;
    throw YAML::Exception(mark, fmt::format("this is nested more than {} deep", kMaxDepth));
  }

  void add(const Mark& mark, anchor_t anchor, ConfigEntry value) {
    if (depth_ == 0) throw YAML::Exception(mark, "expected a map of flags and their values");
    for (const std::string& text : value.values) bytes_ += text.size() + 1;
    if (bytes_ > kMaxBytes) {
      throw YAML::Exception(mark, fmt::format("the values are over {} bytes", kMaxBytes));
    }
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    const bool is_text = value.shape == Shape::kScalar && !value.values.empty();
    if (depth_ > 1) {
      if (!is_text) entries.back().shape = Shape::kNested;
      if (is_text) entries.back().values.push_back(std::move(value.values[0]));
    } else if (std::exchange(has_key_, !has_key_)) {
      entries.back().shape = value.shape;
      entries.back().values = std::move(value.values);
    } else {
      if (!is_text) throw YAML::Exception(mark, "expected the name of a flag");
      entries.push_back({value.values[0], mark.line + 1});
    }
  }

  int depth_ = 0;
  bool has_key_ = false;  // the last entry awaits its value
  size_t bytes_ = 0;
  anchor_t list_anchor_ = YAML::NullAnchor;
  std::map<anchor_t, ConfigEntry> anchors_;
};

// The number in a \uXXXX that `text` begins with, or 0.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() >= 6 && text.starts_with("\\u")) {
    std::from_chars(text.data() + 2, text.data() + 6, unit, 16);
  }
  return unit;
}

// JSON escapes a character above U+FFFF as two surrogates, and YAML as one number.
std::string join_surrogates(std::string_view json) {
  std::string yaml;
  while (!json.empty()) {
    const unsigned high = escaped_unit(json) - 0xd800;
    const unsigned low = high < 0x400 ? escaped_unit(json.substr(6)) - 0xdc00 : 0x400;
    const size_t taken = low < 0x400 ? 12 : json.starts_with("\\\\") ? 2 : 1;
    yaml += low < 0x400 ? fmt::format("\\U{:08x}", 0x10000 + (high << 10) + low)
                        : std::string(json.substr(0, taken));
    json.remove_prefix(taken);
  }
  return yaml;
}

}  // namespace

Result<std::vector<ConfigEntry>> read_config_file(const std::string& path) {
  std::error_code unreadable;
  if (const auto size = std::filesystem::file_size(path, unreadable);
      !unreadable && size > kMaxBytes) {
    return invalid("{} has {} bytes; the limit is {}", path, size, kMaxBytes);
  }
  LS_ASSIGN(std::string text, read_text_file(path));
  if (text.starts_with('{')) text = join_surrogates(text);
  // yaml-cpp misses a quote that is never closed if the last line is empty, and would take the rest
  // of the file for that value.
  text += text.ends_with('\n') ? "#" : "\n#";
  std::istringstream input(text);
  EntryReader reader;
  try {
    YAML::Parser parser(input);
    // Counted, since on some stray characters it finds empty documents for ever.
    for (int documents = 0; parser.HandleNextDocument(reader); ++documents) {
      if (documents == 2) return invalid("{}: expected one map of flags and their values", path);
    }
  } catch (const YAML::Exception& error) {
    return invalid("{}:{}: {}", path, error.mark.line + 1, error.msg);
  }
  return std::move(reader.entries);
}

}  // namespace lockstep
