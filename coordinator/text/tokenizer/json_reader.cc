#include "coordinator/text/tokenizer/json_reader.h"

#include <array>
#include <climits>
#include <nlohmann/json.hpp>

#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

using nlohmann::json;

constexpr int64_t kMaxTokens = 1 << 22;
constexpr size_t kMaxSteps = 64;

// A missing field reads as null.
const json& field(const json& object, const char* name) {
  static const json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

template <class T>
T field_or(const json& object, const char* name, T fallback) {
  const json& value = field(object, name);
  return value.is_null() ? fallback : value.get<T>();
}

std::string text_field(const json& object, const char* name) {
  return object.at(name).get<std::string>();
}

// The JSON library reports a missing or mistyped field by throwing.
template <class Read>
auto catching(const Read& read) -> decltype(read()) {
  try {
    return read();
  } catch (const json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.kind.id] reason"
    return invalid("{}", what.substr(what.find(' ') + 1));
  }
}

Failure unsupported(std::string_view name) { return invalid("'{}' is not supported", name); }

// The steps of a section in order, with each Sequence opened.
Result<std::vector<const json*>> flatten(const json& section, const char* list) {
  std::vector<const json*> steps;
  std::vector<const json*> pending;
  if (!section.is_null()) pending.push_back(&section);
  while (!pending.empty()) {
    const json* step = pending.back();
    pending.pop_back();
    if (text_field(*step, "type") != "Sequence") {
      steps.push_back(step);
      continue;
    }
    const auto& inner = step->at(list).get_ref<const json::array_t&>();
    for (size_t i = inner.size(); i-- > 0;) pending.push_back(&inner[i]);
  }
  if (steps.size() > kMaxSteps) {
    return invalid("it has {} steps; the limit is {}", steps.size(), kMaxSteps);
  }
  return steps;
}

template <class Step>
Status read_steps(const json& section, const char* list, Result<Step> (*read)(const json&),
                  std::vector<Step>& steps) {
  LS_ASSIGN(const auto flat, flatten(section, list));
  for (const json* source : flat) {
    LS_ASSIGN(Step step, read(*source));
    steps.push_back(std::move(step));
  }
  return {};
}

Result<TokenId> read_id(const json& value) {
  if (value.is_number_float()) return invalid("id {} is not an integer", value.get<double>());
  const auto id = value.get<int64_t>();
  if (id < 0 || id >= kMaxTokens) return invalid("id {} is outside 0 to {}", id, kMaxTokens - 1);
  return static_cast<TokenId>(id);
}

Result<std::string> read_character(const json& step, const char* name) {
  std::string text = text_field(step, name);
  if (text.empty() || first_character(text).size != text.size()) {
    return invalid("{} must be one character, not '{}'", name, text);
  }
  return text;
}

Pattern read_pattern(const json& step) {
  const json& pattern = step.at("pattern");
  const bool regex = pattern.contains("Regex");
  return {text_field(pattern, regex ? "Regex" : "String"), regex};
}

Result<Split> read_split(const json& step) {
  using enum SplitBehavior;
  constexpr std::array<std::pair<std::string_view, SplitBehavior>, 5> kBehaviors{
      {{"Removed", kRemoved},
       {"Isolated", kIsolated},
       {"MergedWithPrevious", kMergedWithPrevious},
       {"MergedWithNext", kMergedWithNext},
       {"Contiguous", kContiguous}}};
  const std::string wanted = text_field(step, "behavior");
  for (const auto& [name, behavior] : kBehaviors) {
    if (name == wanted) return Split{read_pattern(step), behavior, field_or(step, "invert", false)};
  }
  return unsupported(wanted);
}

Result<Metaspace> read_metaspace(const json& step) {
  Metaspace metaspace{.split = field_or(step, "split", true)};
  LS_ASSIGN(metaspace.replacement, read_character(step, "replacement"));
  const auto scheme = field_or<std::string>(step, "prepend_scheme", "always");
  if (scheme == "never" || !field_or(step, "add_prefix_space", true)) {
    metaspace.prepend = PrependScheme::kNever;
  } else if (scheme == "first") {
    metaspace.prepend = PrependScheme::kFirst;
  } else if (scheme != "always") {
    return unsupported(scheme);
  }
  return metaspace;
}

Result<NormalizerStep> read_normalizer(const json& step) {
  const std::string type = text_field(step, "type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return UnicodeForm{.compose = type.ends_with('C'), .compatibility = type[2] == 'K'};
  }
  if (type == "Prepend") return Prepend{text_field(step, "prepend")};
  if (type == "Replace") return Replace{read_pattern(step), text_field(step, "content")};
  return unsupported(type);
}

Result<PreTokenizerStep> read_pre_tokenizer(const json& step) {
  const std::string type = text_field(step, "type");
  if (type == "Split") return read_split(step);
  if (type == "Metaspace") return read_metaspace(step);
  if (type == "ByteLevel") {
    return ByteLevel{step.at("add_prefix_space").get<bool>(), field_or(step, "use_regex", true)};
  }
  if (type == "Digits") {
    return Split{{field_or(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+", true}};
  }
  return unsupported(type);
}

Result<int> read_count(const json& step, const char* name) {
  const double count = field_or(step, name, 0.0);
  if (count < 0 || count > INT_MAX) {
    return invalid("{} {} is outside 0 to {}", name, count, INT_MAX);
  }
  return static_cast<int>(count);
}

Result<DecoderStep> read_decoder(const json& step) {
  const std::string type = text_field(step, "type");
  if (type == "ByteLevel") return ByteLevel{};
  if (type == "Metaspace") return read_metaspace(step);
  if (type == "Replace") return Replace{read_pattern(step), text_field(step, "content")};
  if (type == "ByteFallback") return ByteFallback{};
  if (type == "Fuse") return Fuse{};
  if (type != "Strip") return unsupported(type);
  LS_ASSIGN(std::string content, read_character(step, "content"));
  LS_ASSIGN(const int start, read_count(step, "start"));
  LS_ASSIGN(const int stop, read_count(step, "stop"));
  return Strip{std::move(content), start, stop};
}

// Wraps the sequence, and what earlier steps put around it.
Status read_template(const json& step, TokenizerSpec& spec) {
  std::vector<TokenId> prefix;
  int sequences = 0;
  for (const json& item : step.at("single")) {
    if (item.contains("Sequence")) {
      ++sequences;
      continue;
    }
    const json& token = step.at("special_tokens").at(text_field(item.at("SpecialToken"), "id"));
    for (const json& value : token.at("ids")) {
      LS_ASSIGN(const TokenId id, read_id(value));
      (sequences == 0 ? prefix : spec.suffix).push_back(id);
    }
  }
  if (sequences != 1) return invalid("the template has the text {} times, not once", sequences);
  spec.prefix.insert(spec.prefix.begin(), prefix.begin(), prefix.end());
  return {};
}

Status read_post_processor(const json& section, TokenizerSpec& spec) {
  LS_ASSIGN(const auto steps, flatten(section, "processors"));
  for (const json* step : steps) {
    const std::string type = text_field(*step, "type");
    if (type == "ByteLevel") continue;  // it changes offsets, never ids
    if (type != "TemplateProcessing") return unsupported(type);
    LS_TRY(read_template(*step, spec));
  }
  return {};
}

Status read_vocabulary(const json& vocabulary, std::vector<std::string>& tokens) {
  if (!vocabulary.is_object()) return invalid("vocab must be an object of tokens and their ids");
  for (const auto& [token, value] : vocabulary.get_ref<const json::object_t&>()) {
    LS_ASSIGN(const TokenId id, read_id(value));
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    if (!tokens[id].empty()) return invalid("'{}' and '{}' both have id {}", tokens[id], token, id);
    tokens[id] = token;
  }
  return {};
}

// A merge is ["a", "b"], or "a b" in older files.
Status read_merge(const json& merge, ModelSpec& model) {
  if (merge.is_array() && merge.size() == 2) {
    model.merges.emplace_back(merge[0].get<std::string>(), merge[1].get<std::string>());
    return {};
  }
  const std::string line = merge.is_string() ? merge.get<std::string>() : "";
  if (line.starts_with("#version")) return {};
  const size_t space = line.find(' ');
  if (space == std::string::npos || space != line.rfind(' ')) {
    return invalid("merge {} is not a pair of tokens", model.merges.size());
  }
  model.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  return {};
}

Status read_model(const json& section, TokenizerSpec& spec) {
  if (!section.is_object()) return invalid("it is missing");
  const auto type = field_or<std::string>(section, "type", "BPE");
  if (type != "BPE") return unsupported(type);
  if (field_or(section, "dropout", 0.0) != 0) return unsupported("dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!field_or<std::string>(section, affix, "").empty()) return unsupported(affix);
  }
  MergeRules& rules = spec.model.rules;
  rules.byte_fallback = field_or(section, "byte_fallback", false);
  rules.fuse_unk = field_or(section, "fuse_unk", false);
  rules.ignore_merges = field_or(section, "ignore_merges", false);
  if (!field(section, "unk_token").is_null()) rules.unk_token = text_field(section, "unk_token");
  LS_TRY(read_vocabulary(section.at("vocab"), spec.model.tokens));
  for (const json& merge : section.at("merges")) LS_TRY(read_merge(merge, spec.model));
  return {};
}

Status read_added_tokens(const json& section, TokenizerSpec& spec) {
  for (const json& source : section) {
    LS_ASSIGN(AddedToken token, read_added_token(source, false));
    spec.added_tokens.push_back(std::move(token));
  }
  return {};
}

struct Section {
  const char* name;
  Status (*read)(const json&, TokenizerSpec&);
};

// "truncation" and "padding" are for batches in training, and transformers' encode ignores them
// too.
constexpr std::array<Section, 6> kSections{{
    {"model", read_model},
    {"added_tokens", read_added_tokens},
    {"normalizer",
     [](const json& section, TokenizerSpec& spec) {
       return read_steps(section, "normalizers", read_normalizer, spec.normalizer);
     }},
    {"pre_tokenizer",
     [](const json& section, TokenizerSpec& spec) {
       return read_steps(section, "pretokenizers", read_pre_tokenizer, spec.pre_tokenizer);
     }},
    {"post_processor", read_post_processor},
    {"decoder",
     [](const json& section, TokenizerSpec& spec) {
       if (section.is_null()) return Status();
       return read_steps(section, "decoders", read_decoder, spec.decoder.emplace());
     }},
}};

}  // namespace

Result<AddedToken> read_added_token(const json& token, bool special_by_default) {
  return catching([&]() -> Result<AddedToken> {
    const bool special = field_or(token, "special", special_by_default);
    return AddedToken{
        .content = token.is_object() ? text_field(token, "content") : token.get<std::string>(),
        .special = special,
        .normalized = field_or(token, "normalized", !special),
        .lstrip = field_or(token, "lstrip", false),
        .rstrip = field_or(token, "rstrip", false),
        .single_word = field_or(token, "single_word", false)};
  });
}

Result<TokenizerSpec> read_tokenizer_json(const json& file) {
  TokenizerSpec spec;
  for (const Section& section : kSections) {
    const Status status = catching([&] { return section.read(field(file, section.name), spec); });
    if (!status) return within(section.name, status.error());
  }
  return spec;
}

}  // namespace lockstep::bpe
