#include "coordinator/api/generate/read_options.h"

#include <algorithm>
#include <charconv>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/fields.h"
#include "coordinator/api/generate/json_input.h"

namespace lockstep {
namespace {

using Json = Fields::Json;
using Kind = OutputFormat::Kind;

// Fields of OpenAI, vLLM, SGLang, transformers and llama.cpp that change an answer and that we do
// not implement, each with the values at which it changes nothing.
constexpr std::string_view kUnsupportedFields = R"({
  "repeat_penalty": [1], "length_penalty": [1], "typical_p": [1], "top_a": [0], "mirostat": [0],
  "no_repeat_ngram_size": [0], "dry_multiplier": [0], "xtc_probability": [0], "tfs_z": [1],
  "dynatemp_range": [0], "top_n_sigma": [-1, 0], "use_beam_search": [false], "num_beams": [1],
  "beam_width": [1], "n_predict": [-1], "max_new_tokens": [], "min_new_tokens": [0],
  "bad_words": [[]], "allowed_token_ids": [], "logits_processors": [[]], "vllm_xargs": [{}],
  "custom_logit_processor": [], "stop_regex": [[]], "no_stop_trim": [false],
  "json_schema": [], "regex": [], "ebnf": [], "grammar": [""], "structural_tag": [],
  "guided_whitespace_pattern": [], "whitespace_pattern": [], "disable_any_whitespace": [false],
  "disable_additional_properties": [false],
  "functions": [[]], "function_call": ["none", "auto"], "web_search_options": [], "documents": [[]],
  "include_reasoning": [true], "separate_reasoning": [true], "thinking_token_budget": [],
  "verbosity": ["medium"], "moderation": [], "modalities": [["text"]], "audio": [], "suffix": [""],
  "chat_template": [], "truncate_prompt_tokens": [], "prompt_embeds": [], "prompt_logprobs": [],
  "lora_path": []
})";

Failure unsupported(std::string_view field) {
  return invalid("{} is not supported by this server; leave it out", field);
}

Status refuse_if_unsupported(const std::string& name, const Json& value) {
  static const SharedJson table = JsonInput().parse_object(kUnsupportedFields, "the table").value();
  const auto neutral = table->find(name);
  if (neutral == table->end() || value.is_null()) return {};
  if (std::find(neutral->begin(), neutral->end(), value) != neutral->end()) return {};
  return unsupported(name);
}

Status read_logit_bias(const Fields& fields, std::vector<LogitBias>& biases) {
  const Json* given = fields.find("logit_bias");
  if (!given || (given->is_array() && given->empty())) return {};
  if (!given->is_object()) return fields.mismatch("logit_bias", "an object");
  for (const auto& [key, value] : given->get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    LogitBias& entry = biases.emplace_back();
    const char* end = key.data() + key.size();
    const auto [stop, fault] = std::from_chars(key.data(), end, entry.id);
    if (fault != std::errc() || stop != end || Fields::convert(value, entry.bias)) {
      return invalid("logit_bias must map token ids to numbers; the entry \"{}\" does not",
                     shortened(key, 40));
    }
  }
  return {};
}

// Gathers the ways to ask for a format, of which a request may use one.
class FormatReader {
 public:
  explicit FormatReader(OutputFormat& format) : format_(format) {}

  Status read(const Fields& request) {
    LS_TRY(read_response_format(request));
    LS_TRY(read_constraints(request, "guided_"));
    const Json* inner = request.find("structured_outputs");
    if (!inner) return {};
    if (!inner->is_object()) return request.mismatch("structured_outputs", "an object");
    for (const auto& [key, value] : inner->get_ref<const Json::object_t&>()) {
      if (key != "regex" && key != "grammar") LS_TRY(refuse_if_unsupported(key, value));
    }
    return read_constraints(Fields(*inner, "structured_outputs."), "");
  }

 private:
  Status choose(Kind kind) {
    if (std::exchange(chosen_, true)) {
      return invalid("response_format and structured_outputs may set only one format between them");
    }
    format_ = {.kind = kind};
    return {};
  }

  // A schema comes as JSON, or as its text.
  Status read_schema(const Fields& fields, const char* name) {
    const Json* schema = fields.find(name);
    if (!schema) return choose(Kind::kJsonObject);
    if (!schema->is_object() && !schema->is_boolean() && !schema->is_string()) {
      return fields.mismatch(name, "a JSON schema");
    }
    LS_TRY(choose(Kind::kJsonSchema));
    format_.source = schema->is_string() ? schema->get<std::string>() : schema->dump();
    return {};
  }

  Status read_response_format(const Fields& request) {
    const Json* given = request.find("response_format");
    if (!given) return {};
    if (!given->is_object()) return request.mismatch("response_format", "an object");
    if (given->empty()) return {};
    const Fields fields(*given, "response_format.");
    std::string type;
    LS_TRY(fields.read("type", type));
    if (type == "text") return {};
    if (type == "json_object") return read_schema(fields, "schema");  // llama.cpp's addition
    if (type != "json_schema") {
      return invalid("response_format.type must be text, json_object or json_schema; got \"{}\"",
                     shortened(type, 40));
    }
    const Json* wrapper = fields.find("json_schema");
    if (!wrapper || !wrapper->is_object()) return fields.mismatch("json_schema", "an object");
    // A bare schema here would otherwise pass for a wrapper that asks for any object.
    const Fields inner(*wrapper, "response_format.json_schema.");
    if (!inner.find("schema") && (!inner.find("name") || inner.find("properties"))) {
      return inner.mismatch("schema", "a JSON schema");
    }
    return read_schema(inner, "schema");
  }

  // vLLM once had the members of structured_outputs at the top, as guided_json and so on.
  Status read_constraints(const Fields& fields, const std::string& prefix) {
    if (const std::string name = prefix + "json"; fields.find(name.c_str())) {
      LS_TRY(read_schema(fields, name.c_str()));
    }
    LS_TRY(read_constraint(fields, prefix + "regex", Kind::kRegex, format_.source));
    LS_TRY(read_constraint(fields, prefix + "grammar", Kind::kGrammar, format_.source));
    LS_TRY(read_constraint(fields, prefix + "choice", Kind::kChoice, format_.choices));
    bool any_object = false;
    LS_TRY(fields.read((prefix + "json_object").c_str(), any_object));
    return any_object ? choose(Kind::kJsonObject) : Status();
  }

  template <class T>
  Status read_constraint(const Fields& fields, const std::string& name, Kind kind, T& target) {
    if (!fields.find(name.c_str())) return {};
    LS_TRY(choose(kind));
    return fields.read(name.c_str(), target);
  }

  OutputFormat& format_;
  bool chosen_ = false;
};

Status read_sampling(const Fields& fields, GenerationOptions& options) {
  LS_TRY(fields.read("temperature", options.temperature));
  LS_TRY(fields.read("top_k", options.top_k));
  LS_TRY(fields.read("top_p", options.top_p));
  LS_TRY(fields.read("min_p", options.min_p));
  LS_TRY(fields.read("repetition_penalty", options.repetition_penalty));
  LS_TRY(fields.read("frequency_penalty", options.frequency_penalty));
  LS_TRY(fields.read("presence_penalty", options.presence_penalty));
  LS_TRY(read_logit_bias(fields, options.logit_bias));
  LS_TRY(fields.read("seed", options.seed));
  LS_TRY(fields.read("n", options.n));
  int64_t best_of = 1;
  LS_TRY(fields.read("best_of", best_of));
  if (best_of != 1 && best_of != options.n) return unsupported("best_of");
  return {};
}

Status read_ending(const Fields& fields, GenerationOptions& options) {
  LS_TRY(fields.read("max_tokens", options.max_tokens));
  LS_TRY(fields.read("max_completion_tokens", options.max_tokens));
  LS_TRY(fields.read("min_tokens", options.min_tokens));
  LS_TRY(fields.read("stop", options.stop));
  LS_TRY(fields.read("stop_token_ids", options.stop_token_ids));
  LS_TRY(fields.read("include_stop_str_in_output", options.include_stop));
  return fields.read("ignore_eos", options.ignore_eos);
}

}  // namespace

Status read_generation_options(const Json& object, GenerationOptions& options) {
  if (!object.is_object()) return invalid("sampling parameters must be a JSON object");
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    LS_TRY(refuse_if_unsupported(key, value));
  }
  const Fields fields(object);
  LS_TRY(read_sampling(fields, options));
  LS_TRY(read_ending(fields, options));
  LS_TRY(fields.read("add_special_tokens", options.add_special_tokens));
  LS_TRY(fields.read("skip_special_tokens", options.skip_special_tokens));
  LS_TRY(fields.read("cache_salt", options.cache_salt));
  return FormatReader(options.format).read(fields);
}

}  // namespace lockstep
