#include "coordinator/api/grpc/kserve_parameters.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/api/generate/json_input.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/generate/read_options.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

// Triton's clients send these as strings, "0.1" or "True", and its backend converts them.
constexpr const char* kConverted[] = {"max_tokens",
                                      "min_tokens",
                                      "temperature",
                                      "top_k",
                                      "top_p",
                                      "min_p",
                                      "repetition_penalty",
                                      "frequency_penalty",
                                      "presence_penalty",
                                      "logit_bias",
                                      "seed",
                                      "n",
                                      "best_of",
                                      "stop_token_ids",
                                      "ignore_eos",
                                      "include_stop_str_in_output",
                                      "add_special_tokens",
                                      "skip_special_tokens",
                                      "structured_outputs",
                                      "response_format"};

// A string that is no JSON value is left for the reader of options to refuse.
void convert(Json& value, JsonInput& input) {
  const std::string& text = value.get_ref<const std::string&>();
  if (text == "True" || text == "False") {
    value = text == "True";
    return;
  }
  const auto parsed = input.parse_object("{\"\":" + text + "}", "a parameter");
  if (parsed && (*parsed)->size() == 1) value = (*parsed)->front();
}

Status read_object(Json object, JsonInput& input, GenerationOptions& options) {
  for (const char* name : kConverted) {
    const auto found = object.find(name);
    if (found != object.end() && found->is_string()) convert(*found, input);
  }
  if (const auto lora = object.find("lora_name"); lora != object.end() && !lora->is_null()) {
    return invalid("lora_name is not supported by this server; leave it out");
  }
  return read_generation_options(object, options);
}

Json value_of(const inference::InferParameter& parameter) {
  switch (parameter.parameter_choice_case()) {
    case inference::InferParameter::kBoolParam:
      return parameter.bool_param();
    case inference::InferParameter::kInt64Param:
      return parameter.int64_param();
    case inference::InferParameter::kStringParam:
      return parameter.string_param();
    case inference::InferParameter::kDoubleParam:
      return parameter.double_param();
    case inference::InferParameter::kUint64Param:
      return parameter.uint64_param();
    case inference::InferParameter::PARAMETER_CHOICE_NOT_SET:
      break;
  }
  return nullptr;
}

}  // namespace

Status read_sampling_parameters(std::string_view json, GenerationOptions& options) {
  if (json.empty()) return {};
  JsonInput input;
  LS_ASSIGN(const SharedJson object, input.parse_object(json, "sampling_parameters"));
  return read_object(*object, input, options);
}

Status read_sampling_parameters(const inference::ModelInferRequest& message,
                                GenerationOptions& options) {
  if (message.parameters_size() > kMaxJsonKeys) {
    return invalid("there are {} parameters; the limit is {}", message.parameters_size(),
                   kMaxJsonKeys);
  }
  Json object = Json::object();
  for (const auto& [name, parameter] : message.parameters()) object[name] = value_of(parameter);
  JsonInput input;
  return read_object(std::move(object), input, options);
}

}  // namespace lockstep
