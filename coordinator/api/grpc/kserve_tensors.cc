#include "coordinator/api/grpc/kserve_tensors.h"

#include <algorithm>
#include <array>
#include <span>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/grpc/kserve_parameters.h"
#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep {
namespace {

using inference::ModelInferRequest;

struct TensorSpec {
  const char* name;
  inference::DataType type;
  int size = 1;  // -1: one element for each choice

  const char* datatype() const {
    return type == inference::TYPE_STRING ? "BYTES"
           : type == inference::TYPE_BOOL ? "BOOL"
                                          : "UINT32";
  }
};

// From kFirstWish on, each asks for an output, in their order after kTextOutput.
enum Input { kTextInput, kStream, kSamplingParameters, kExcludeInput, kFirstWish };
constexpr std::array<TensorSpec, 7> kInputs{{{"text_input", inference::TYPE_STRING},
                                             {"stream", inference::TYPE_BOOL},
                                             {"sampling_parameters", inference::TYPE_STRING},
                                             {"exclude_input_in_output", inference::TYPE_BOOL},
                                             {"return_finish_reason", inference::TYPE_BOOL},
                                             {"return_num_input_tokens", inference::TYPE_BOOL},
                                             {"return_num_output_tokens", inference::TYPE_BOOL}}};

enum Output { kTextOutput, kFinishReason, kInputTokens, kOutputTokens };
constexpr std::array<TensorSpec, 4> kOutputs{{{"text_output", inference::TYPE_STRING, -1},
                                              {"finish_reason", inference::TYPE_STRING, -1},
                                              {"num_input_tokens", inference::TYPE_UINT32},
                                              {"num_output_tokens", inference::TYPE_UINT32, -1}}};

// The one element of an input. `text` points into the request.
struct Element {
  std::string_view text;
  bool flag = false;
};

struct Inputs {
  std::array<std::optional<Element>, kInputs.size()> elements;

  bool flag(size_t input, bool otherwise = false) const {
    return elements[input] ? elements[input]->flag : otherwise;
  }
};

Result<size_t> find_tensor(std::span<const TensorSpec> specs, std::string_view kind,
                           std::string_view name) {
  std::string known;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].name == name) return i;
    known.append(i == 0 ? "" : ", ").append(specs[i].name);
  }
  return invalid("there is no {} \"{}\"; the model has {}", kind, shortened(name, 80), known);
}

void append_number(size_t number, std::string& raw) {
  for (int shift = 0; shift < 32; shift += 8) raw += static_cast<char>(number >> shift);
}

std::optional<Element> read_raw(const TensorSpec& spec, std::string_view raw) {
  if (spec.type == inference::TYPE_BOOL) {
    return raw.size() == 1 ? std::optional(Element{.flag = raw[0] != 0}) : std::nullopt;
  }
  if (raw.size() < 4) return std::nullopt;
  std::string length;
  append_number(raw.size() - 4, length);
  return raw.starts_with(length) ? std::optional(Element{.text = raw.substr(4)}) : std::nullopt;
}

std::optional<Element> read_typed(const TensorSpec& spec,
                                  const inference::InferTensorContents& contents) {
  if (spec.type == inference::TYPE_BOOL) {
    if (contents.bool_contents_size() == 1) return Element{.flag = contents.bool_contents(0)};
  } else if (contents.bytes_contents_size() == 1) {
    return Element{.text = contents.bytes_contents(0)};
  }
  return std::nullopt;
}

Result<Element> read_element(const ModelInferRequest& message, int index, const TensorSpec& spec) {
  const auto& tensor = message.inputs(index);
  if (tensor.datatype() != spec.datatype()) {
    return invalid("{} must have the datatype {}; got \"{}\"", spec.name, spec.datatype(),
                   shortened(tensor.datatype(), 40));
  }
  if (!std::ranges::all_of(tensor.shape(), [](int64_t size) { return size == 1; })) {
    return invalid("{} must have the shape [1]; send each prompt as a request", spec.name);
  }
  const bool raw = !message.raw_input_contents().empty();
  if (raw && tensor.has_contents()) {
    return invalid("{} has contents, but the request has raw_input_contents", spec.name);
  }
  const auto element =
      raw ? read_raw(spec, message.raw_input_contents(index)) : read_typed(spec, tensor.contents());
  if (!element) return invalid("{} must hold exactly one {} element", spec.name, spec.datatype());
  return *element;
}

Result<Inputs> read_inputs(const ModelInferRequest& message) {
  const int raw = message.raw_input_contents_size();
  if (raw > 0 && raw != message.inputs_size()) {
    return invalid("there are {} inputs, but {} raw_input_contents", message.inputs_size(), raw);
  }
  Inputs inputs;
  for (int i = 0; i < message.inputs_size(); ++i) {
    LS_ASSIGN(const size_t place, find_tensor(kInputs, "input", message.inputs(i).name()));
    if (inputs.elements[place]) return invalid("{} is given twice", kInputs[place].name);
    LS_ASSIGN(inputs.elements[place], read_element(message, i, kInputs[place]));
  }
  if (!inputs.elements[kTextInput]) return invalid("the input text_input is required");
  if (inputs.flag(kStream) && !inputs.flag(kExcludeInput, true)) {
    return invalid("with stream, exclude_input_in_output must not be false");
  }
  return inputs;
}

void append_text(std::string_view first, std::string_view second, std::string& raw) {
  append_number(first.size() + second.size(), raw);
  raw.append(first).append(second);
}

void append_element(Output output, const GenerationPlan& plan, const ChoiceDelta& delta,
                    std::optional<Finish> finish, std::string& raw) {
  const Prompt& prompt = plan.prompts.front();
  switch (output) {
    case kTextOutput:
      return append_text(prompt.text, delta.text, raw);
    case kFinishReason:
      return append_text(!finish ? "None" : finish == Finish::kStop ? "stop" : "length", "", raw);
    case kInputTokens:
      return append_number(prompt.ids.size(), raw);
    case kOutputTokens:
      return append_number(delta.tokens.size(), raw);
  }
}

}  // namespace

Status check_kserve_version(std::string_view version) {
  if (version.empty() || version == kKserveModelVersion) return {};
  return not_found("the model has no version \"{}\", only \"{}\"", shortened(version, 40),
                   kKserveModelVersion);
}

void describe_tensors(inference::ModelConfig& config) {
  const auto describe = [](const TensorSpec& spec, auto& tensor) {
    tensor.set_name(spec.name);
    tensor.set_data_type(spec.type);
    tensor.add_dims(spec.size);
  };
  for (const TensorSpec& spec : kInputs) {
    inference::ModelInput& input = *config.add_input();
    describe(spec, input);
    input.set_optional(&spec != &kInputs[kTextInput]);
  }
  for (const TensorSpec& spec : kOutputs) describe(spec, *config.add_output());
}

void describe_tensors(inference::ModelMetadataResponse& metadata) {
  const auto describe = [](const TensorSpec& spec, auto& tensor) {
    tensor.set_name(spec.name);
    tensor.set_datatype(spec.datatype());
    tensor.add_shape(spec.size);
  };
  for (const TensorSpec& spec : kInputs) describe(spec, *metadata.add_inputs());
  for (const TensorSpec& spec : kOutputs) describe(spec, *metadata.add_outputs());
}

Result<KserveReplyForm> read_reply_form(const ModelInferRequest& message) {
  if (message.id().size() > kMaxKserveIdBytes) {
    return invalid("id has {} bytes; the limit is {}", message.id().size(), kMaxKserveIdBytes);
  }
  if (message.outputs_size() > std::ssize(kOutputs)) {
    return invalid("outputs lists {}; the model has {}", message.outputs_size(), kOutputs.size());
  }
  LS_ASSIGN(const Inputs inputs, read_inputs(message));
  KserveReplyForm form;
  const auto empty_final = message.parameters().find("triton_enable_empty_final_response");
  form.empty_final = empty_final != message.parameters().end() && empty_final->second.bool_param();
  for (const auto& output : message.outputs()) {
    LS_ASSIGN(const size_t place, find_tensor(kOutputs, "output", output.name()));
    form.outputs.set(place);
  }
  if (form.outputs.none()) {
    for (size_t i = 0; i < kOutputs.size(); ++i) {
      form.outputs[i] = i == kTextOutput || inputs.flag(kFirstWish + i - 1);
    }
  }
  return form;
}

Result<GenerationRequest> read_message(const ModelInferRequest& message, bool may_stream) {
  LS_TRY(check_kserve_version(message.model_version()));
  LS_ASSIGN(const Inputs inputs, read_inputs(message));
  for (const Input input : {kTextInput, kSamplingParameters}) {
    if (inputs.elements[input] && bpe::find_invalid_utf8(inputs.elements[input]->text)) {
      return invalid("{} is not valid UTF-8", kInputs[input].name);
    }
  }
  GenerationRequest request{.model = message.model_name()};
  request.prompts.emplace_back(std::string(inputs.elements[kTextInput]->text));
  GenerationOptions& options = request.options;
  options.default_max_tokens = 16;
  const auto& sampling = inputs.elements[kSamplingParameters];
  LS_TRY(sampling ? read_sampling_parameters(sampling->text, options)
                  : read_sampling_parameters(message, options));
  options.stream = may_stream && inputs.flag(kStream);
  options.echo = !inputs.flag(kExcludeInput, inputs.flag(kStream));
  return request;
}

void write_outputs(KserveReplyForm& form, const AnswerProgress& progress,
                   inference::ModelInferResponse& response) {
  const GenerationPlan& plan = *progress.plan;
  const ChoiceDelta no_news;
  std::vector<const ChoiceDelta*> deltas(plan.choices(), &no_news);
  form.finishes.resize(deltas.size());
  for (const ChoiceDelta& delta : progress.choices) {
    deltas[delta.index] = &delta;
    form.finishes[delta.index] = delta.finish;
  }
  for (const Output output : {kTextOutput, kFinishReason, kInputTokens, kOutputTokens}) {
    if (!form.outputs[output]) continue;
    const TensorSpec& spec = kOutputs[output];
    const int size = spec.size < 0 ? plan.choices() : spec.size;
    auto& tensor = *response.add_outputs();
    tensor.set_name(spec.name);
    tensor.set_datatype(spec.datatype());
    tensor.add_shape(size);
    std::string& raw = *response.add_raw_output_contents();
    for (int i = 0; i < size; ++i) append_element(output, plan, *deltas[i], form.finishes[i], raw);
  }
}

}  // namespace lockstep
