#include <nlohmann/json.hpp>

#include "checkpoint/gguf/metadata.h"
#include "checkpoint/locate.h"
#include "coordinator/text/built_in_templates.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/jinja/template.h"
#include "system/text_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Source {
  std::string origin;  // for errors
  std::string text;
};

// By name: "default", "tool_use", or one that only the flag can choose.
using Sources = std::map<std::string, Source>;

// A dangling link counts, so that a broken download is reported rather than passed over.
bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == text.npos; }

bool has_jinja(std::string_view text) {
  return text.find("{{") != text.npos || text.find("{%") != text.npos;
}

Result<Source> read_source(const fs::path& path) {
  LS_ASSIGN(std::string text, read_text_file(path));
  if (is_blank(text)) return invalid("the chat template {} is empty", path.string());
  return Source{path.string(), std::move(text)};
}

Result<Sources> read_jinja_files(const fs::path& folder) {
  Sources sources;
  if (const fs::path file = folder / "chat_template.jinja"; is_present(file)) {
    LS_ASSIGN(sources["default"], read_source(file));
  }
  const fs::path more = folder / "additional_chat_templates";
  if (!is_present(more)) return sources;
  std::error_code error;
  for (fs::directory_iterator entry(more, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& file = entry->path();
    if (file.extension() != ".jinja") continue;
    LS_ASSIGN(sources[file.stem().string()], read_source(file));
  }
  if (error) return invalid("cannot read {}: {}", more.string(), error.message());
  return sources;
}

// The field is a template, a list of {"name", "template"}, or an object of templates by name.
Result<Sources> read_json_field(const fs::path& file) {
  Sources sources;
  if (!is_present(file)) return sources;
  LS_ASSIGN(const nlohmann::json json, read_json_file(file));
  if (!json.is_object()) return invalid("{} must hold a JSON object", file.string());
  const auto field = json.find("chat_template");
  if (field == json.end() || field->is_null()) return sources;
  if (const auto* text = field->get_ptr<const std::string*>()) {
    return is_blank(*text) ? sources : Sources{{"default", {file.string(), *text}}};
  }
  try {
    for (auto entry = field->begin(); entry != field->end(); ++entry) {
      const bool listed = !field->is_object();
      const std::string name = listed ? entry->at("name").get<std::string>() : entry.key();
      std::string text = (listed ? entry->at("template") : *entry).get<std::string>();
      sources[name] = {fmt::format("{} ({})", file.string(), name), std::move(text)};
    }
  } catch (const nlohmann::json::exception&) {
    return invalid("{}: chat_template must be a string, or a list of names and templates",
                   file.string());
  }
  return sources;
}

Result<Sources> read_folder(const fs::path& folder) {
  LS_ASSIGN(Sources sources, read_jinja_files(folder));
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    if (!sources.empty()) break;
    LS_ASSIGN(sources, read_json_field(folder / name));
  }
  return sources;
}

Result<Sources> read_gguf(const fs::path& file) {
  constexpr char kDefaultKey[] = "tokenizer.chat_template";
  constexpr char kNamesKey[] = "tokenizer.chat_templates";
  LS_ASSIGN(const GgufMetadata metadata, GgufMetadata::read(file));
  std::map<std::string, std::string> keys;
  if (metadata.has(kDefaultKey)) keys["default"] = kDefaultKey;
  if (metadata.has(kNamesKey)) {
    LS_ASSIGN(const auto names, metadata.texts(kNamesKey));
    for (const std::string& name : names)
      keys.emplace(name, fmt::format("{}.{}", kDefaultKey, name));
  }
  Sources sources;
  for (const auto& [name, key] : keys) {
    LS_ASSIGN(std::string text, metadata.text(key));
    // Some files hold only a word, such as "chatml", that names a format built into llama.cpp.
    if (has_jinja(text))
      sources[name] = {fmt::format("{} ({})", file.string(), key), std::move(text)};
  }
  return sources;
}

Result<Sources> read_model(const fs::path& model) {
  return is_gguf(model) ? read_gguf(model) : read_folder(model);
}

// Empty if there is none of that name.
Sources built_in(std::string_view name) {
  std::optional<std::string> text = built_in_template(name);
  if (!text) return {};
  return {{"default", {fmt::format("the built-in template {}", name), std::move(*text)}}};
}

Result<Sources> read_flag(const fs::path& model, const std::string& flag) {
  // A model's folder may well have such a name.
  std::error_code error;
  if (Sources ours = built_in(flag); !ours.empty() && !fs::is_regular_file(flag, error))
    return ours;
  if (is_present(flag)) {
    if (fs::path(flag).extension() != ".json") {
      LS_ASSIGN(Source source, read_source(flag));
      return Sources{{"default", std::move(source)}};
    }
    LS_ASSIGN(Sources sources, read_json_field(flag));
    if (sources.contains("default") || sources.contains("tool_use")) return sources;
    return invalid("{} has no default chat_template", flag);
  }
  if (has_jinja(flag)) return Sources{{"default", {"--chat-template", flag}}};
  LS_ASSIGN(Sources named, read_model(model));
  if (named.contains(flag)) return Sources{{"default", std::move(named[flag])}};
  return not_found("--chat-template '{}' is not a file, a template or the name of one", flag);
}

// Null if there is no such source.
Result<std::shared_ptr<const jinja::Template>> compile(const Sources& sources,
                                                       const std::string& name) {
  const auto source = sources.find(name);
  if (source == sources.end()) return nullptr;
  auto parsed = jinja::Template::parse(source->second.text);
  if (!parsed) return within(source->second.origin, parsed.error());
  return std::make_shared<const jinja::Template>(std::move(*parsed));
}

}  // namespace

Result<std::optional<ChatTemplate>> ChatTemplate::load(const fs::path& model, std::string_view flag,
                                                       std::string_view model_type) {
  LS_ASSIGN(Sources sources,
            flag.empty() ? read_model(model) : read_flag(model, std::string(flag)));
  if (sources.empty()) sources = built_in(model_type);
  ChatTemplate result;
  LS_ASSIGN(result.default_, compile(sources, "default"));
  LS_ASSIGN(result.tool_use_, compile(sources, "tool_use"));
  if (!result.default_ && !result.tool_use_) return std::nullopt;
  result.source_ = std::make_shared<const std::string>(
      sources.at(result.tool_use_ ? "tool_use" : "default").text);
  return result;
}

Result<ChatTemplate> ChatTemplate::parse(std::string_view source) {
  LS_ASSIGN(jinja::Template parsed, jinja::Template::parse(source));
  ChatTemplate result;
  result.default_ = std::make_shared<const jinja::Template>(std::move(parsed));
  result.source_ = std::make_shared<const std::string>(source);
  return result;
}

}  // namespace lockstep
