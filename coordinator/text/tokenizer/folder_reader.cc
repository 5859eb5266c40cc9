#include "coordinator/text/tokenizer/folder_reader.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "coordinator/text/tokenizer/json_reader.h"
#include "coordinator/text/tokenizer/tokenizer_class.h"
#include "system/text_file.h"

namespace lockstep::bpe {
namespace {

using nlohmann::json;
using FieldReader = Status (*)(const std::string& name, const json& value, TokenizerConfig&);

Status read_text(const json& value, std::string& text) {
  if (!value.is_string()) return invalid("expected a string, not {}", value.type_name());
  text = value.get<std::string>();
  return {};
}

Result<bool> read_flag(const json& value) {
  if (!value.is_boolean()) return invalid("expected true or false, not {}", value.type_name());
  return value.get<bool>();
}

Status read_added_tokens(const json& value, TokenizerConfig& config) {
  if (!value.is_object()) return invalid("expected an object, not {}", value.type_name());
  std::map<TokenId, AddedToken> by_id;
  for (const auto& [key, token] : value.get_ref<const json::object_t&>()) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || *end != '\0') return invalid("'{}' is not a token id", key);
    LS_ASSIGN(by_id[id], read_added_token(token, false));
  }
  for (auto& entry : by_id) config.added_tokens.push_back(std::move(entry.second));
  return {};
}

// A list of tokens, or an object that names them.
Status read_extra_tokens(const json& value, TokenizerConfig& config) {
  for (auto item = value.begin(); item != value.end(); ++item) {
    LS_ASSIGN(AddedToken token, read_added_token(*item, true));
    if (value.is_object()) {
      config.named_tokens[item.key()] = std::move(token);
    } else {
      config.extra_special_tokens.push_back(std::move(token));
    }
  }
  return {};
}

Status read_special_field(const std::string& name, const json& value, TokenizerConfig& config) {
  if (name == "additional_special_tokens" || name == "extra_special_tokens") {
    return read_extra_tokens(value, config);
  }
  // add_bos_token and add_eos_token are flags. Where there is a tokenizer.json, transformers
  // ignores them in favour of its post-processor.
  if (!name.ends_with("_token") || value.is_boolean()) return {};
  std::optional<AddedToken>& token = config.named_tokens[name];
  token.reset();
  if (value.is_null()) return {};
  LS_ASSIGN(token, read_added_token(value, true));
  return {};
}

Status read_model_field(const std::string& name, const json& value, TokenizerConfig& config) {
  if (value.is_null()) return {};
  if (name == "model_type") return read_text(value, config.model_type);
  if (name == "tokenizer_class") return read_text(value, config.tokenizer_class);
  return {};
}

Status read_tokenizer_field(const std::string& name, const json& value, TokenizerConfig& config) {
  LS_TRY(read_special_field(name, value, config));
  if (value.is_null()) return {};
  if (name == "tokenizer_class") return read_text(value, config.tokenizer_class);
  if (name == "added_tokens_decoder") return read_added_tokens(value, config);
  if (name == "legacy") {
    LS_ASSIGN(config.legacy, read_flag(value));
  } else if (name == "add_prefix_space") {
    LS_ASSIGN(config.add_prefix_space, read_flag(value));
  } else if (name == "split_special_tokens") {
    LS_ASSIGN(const bool split, read_flag(value));
    if (split) return invalid("true is not supported");
  }
  return {};
}

Status read_if_present(const std::filesystem::path& path, FieldReader read,
                       TokenizerConfig& config) {
  const Result<json> file = read_json_file(path);
  if (!file) return file.error().code == ErrorCode::kNotFound ? Status() : Failure(file.error());
  if (!file->is_object()) return invalid("{} is not a JSON object", path.string());
  for (const auto& [name, value] : file->get_ref<const json::object_t&>()) {
    const Status status = read(name, value, config);
    if (!status) return within(fmt::format("{}: {}", path.string(), name), status.error());
  }
  return {};
}

Result<TokenizerConfig> read_config(const std::filesystem::path& folder) {
  TokenizerConfig config;
  LS_TRY(read_if_present(folder / "config.json", read_model_field, config));
  LS_TRY(read_if_present(folder / "tokenizer_config.json", read_tokenizer_field, config));
  // A tokenizer_config.json that lists the added tokens supersedes this older file.
  if (config.added_tokens.empty()) {
    LS_TRY(read_if_present(folder / "special_tokens_map.json", read_special_field, config));
  }
  return config;
}

}  // namespace

Result<TokenizerSpec> read_tokenizer_folder(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  LS_ASSIGN(const json file, read_json_file(path));
  Result<TokenizerSpec> spec = read_tokenizer_json(file);
  if (!spec) return within(path.string(), spec.error());
  LS_ASSIGN(TokenizerConfig config, read_config(folder));
  apply_config(std::move(config), *spec);
  return spec;
}

}  // namespace lockstep::bpe
