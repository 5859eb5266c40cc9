#include "checkpoint/gguf/file_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

namespace lockstep {
namespace {

constexpr std::string_view kExtension = ".gguf";
constexpr size_t kNowhere = std::string_view::npos;

std::string lower(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lowered;
}

std::string part_suffix(int part, int parts) {
  return fmt::format("-{:05}-of-{:05}{}", part, parts, kExtension);
}

struct SplitName {
  std::string stem;  // without the part's number or the extension
  int parts = 0;     // 0 if the name is not that of a part
};

SplitName split_name(std::string_view name) {
  if (const size_t length = part_suffix(1, 1).size(); name.size() >= length) {
    const std::string_view suffix = name.substr(name.size() - length);
    const auto number_at = [&](size_t at) {
      int number = 0;
      std::from_chars(suffix.data() + at, suffix.data() + suffix.size(), number);
      return number;
    };
    const int part = number_at(1);
    const int parts = number_at(suffix.rfind('-') + 1);
    if (1 <= part && part <= parts && suffix == part_suffix(part, parts)) {
      return {std::string(name.substr(0, name.size() - length)), parts};
    }
  }
  if (lower(name).ends_with(kExtension)) name.remove_suffix(kExtension.size());
  return {std::string(name)};
}

// Repositories keep vision projectors and importance matrices beside their models, and macOS
// leaves hidden companions.
bool is_model(std::string_view name) {
  const std::string file = lower(name.substr(name.rfind('/') + 1));
  return file.ends_with(kExtension) && !file.starts_with('.') && file.find("mmproj") == kNowhere &&
         !file.starts_with("imatrix") && !file.ends_with("imatrix.gguf");
}

// How well a lower-case tag names a model; 0 if it does not. Q4_K does not name Q4_K_M, nor F16
// BF16.
int closeness(const std::string& model, const std::string& tag) {
  const std::string stem = lower(split_name(model).stem);
  if (tag == lower(model) || tag == stem) return 3;
  const std::string wanted = split_name(tag).stem;
  const size_t at = stem.rfind(wanted);
  if (at == kNowhere || (at > 0 && std::isalnum(static_cast<unsigned char>(stem[at - 1]))))
    return 0;
  const size_t end = at + wanted.size();
  if (end == stem.size()) return 2;
  return stem[end] == '-' || stem[end] == '.' ? 1 : 0;
}

std::vector<std::string> named_by(std::span<const std::string> models, std::string_view tag) {
  std::map<int, std::vector<std::string>> by_closeness;
  for (const std::string& model : models) {
    const int level = tag.empty() ? 1 : closeness(model, lower(tag));
    if (level > 0) by_closeness[level].push_back(model);
  }
  return by_closeness.empty() ? std::vector<std::string>{} : by_closeness.rbegin()->second;
}

// A tag that names `model` alone: the last word of its name if that will do.
std::string tag_of(const std::string& model, std::span<const std::string> models) {
  const std::string stem = split_name(model).stem;
  const std::string word = stem.substr(stem.find_last_of("-./") + 1);
  return !word.empty() && named_by(models, word) == std::vector{model} ? word : stem;
}

std::string tags_of(std::span<const std::string> some, std::span<const std::string> models) {
  constexpr size_t kMostShown = 50;
  std::vector<std::string> tags;
  for (const std::string& model : some.first(std::min(some.size(), kMostShown))) {
    tags.push_back(":" + tag_of(model, models));
  }
  if (some.size() > kMostShown) tags.emplace_back("...");
  return fmt::format("{}", fmt::join(tags, " "));
}

}  // namespace

std::vector<std::string> gguf_parts(const std::string& name) {
  const auto [stem, count] = split_name(name);
  if (count == 0) return {name};
  std::vector<std::string> parts;
  for (int part = 1; part <= count; ++part) parts.push_back(stem + part_suffix(part, count));
  return parts;
}

std::vector<std::string> gguf_models(std::span<const std::string> names) {
  std::map<std::string, std::string> by_stem;
  for (const std::string& name : names) {
    if (!is_model(name)) continue;
    // Some publishers offer one model both whole and split.
    if (const auto [stem, parts] = split_name(name); parts == 0) {
      by_stem[stem] = name;
    } else {
      by_stem.try_emplace(stem, stem + part_suffix(1, parts));
    }
  }
  std::vector<std::string> models;
  for (const auto& [stem, model] : by_stem) models.push_back(model);
  return models;
}

std::string gguf_tags(std::span<const std::string> models) { return tags_of(models, models); }

Result<std::string> choose_gguf(std::span<const std::string> models, std::string_view tag) {
  if (models.empty()) return not_found("it has no GGUF model");
  const std::vector<std::string> named = named_by(models, tag);
  if (named.size() == 1) return named[0];
  if (named.empty()) {
    return not_found("it has no GGUF model tagged :{}; it has {}", tag, gguf_tags(models));
  }
  return invalid("that could be any of {} GGUF models; end the name with one of {}", named.size(),
                 tags_of(named, models));
}

}  // namespace lockstep
