#include "checkpoint/quantization_config.h"

#include <fmt/format.h>
#include <fnmatch.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>

#include "checkpoint/quantizable.h"

namespace lockstep {
namespace {

constexpr char kEveryLinear[] = "Linear";
constexpr std::string_view kPatternPrefix = "re:";

using Names = std::vector<std::string>;

// Which modules have FP8 weights.
struct Selection {
  Names targets{kEveryLinear};
  Names ignored;

  void ignore(const ConfigFields& fields, const char* key) {
    for (const std::string& name : fields.texts(key).value_or(Names{})) ignored.push_back(name);
  }
};

// As Python's re.match(). A pattern that PCRE2 cannot read matches nothing, which is harmless,
// since the weights' files have the last word on their types.
bool matches(std::string_view pattern, std::string_view text) {
  const auto units = [](std::string_view view) {
    return reinterpret_cast<PCRE2_SPTR>(view.data());
  };
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code(
      pcre2_compile(units(pattern), pattern.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  return code && match &&
         pcre2_match(code.get(), units(text), text.size(), 0, 0, match.get(), nullptr) >= 0;
}

// An entry is a class, a regular expression, a wildcard pattern, or some words of a module's name.
bool names(const std::string& entry, const std::string& module) {
  if (entry == kEveryLinear) return true;
  if (entry.starts_with(kPatternPrefix)) {
    return matches(std::string_view(entry).substr(kPatternPrefix.size()), module);
  }
  return fnmatch(entry.c_str(), module.c_str(), 0) == 0 ||
         fmt::format(".{}.", module).find(fmt::format(".{}.", entry)) != std::string::npos;
}

// The field may be absent.
void require_one_of(const ConfigFields& fields, const char* key,
                    std::initializer_list<std::string_view> implemented) {
  const auto value = fields.text(key);
  if (!value || std::ranges::count(implemented, *value) > 0) return;
  fields.refuse(
      key, fmt::format("is '{}'; what is implemented is {}", *value, fmt::join(implemented, ", ")));
}

void require_block_size(const ConfigFields& fields, const char* key) {
  constexpr int64_t kSide = format_of(DType::kFP8).values;
  const std::vector<int64_t> size = fields.integers(key);
  if (size.empty() || size == std::vector{kSide, kSide}) return;
  fields.refuse(key, fmt::format("is {}; only 128x128 is implemented", fmt::join(size, "x")));
}

// Also fbgemm_fp8, whose fields are among these.
Selection read_fp8(const ConfigFields& fields) {
  require_one_of(fields, "fmt", {"e4m3"});
  require_block_size(fields, "weight_block_size");
  Selection selection{.ignored = {"lm_head"}};
  selection.ignore(fields, "ignored_layers");
  selection.ignore(fields, "modules_to_not_convert");
  return selection;
}

Selection read_modelopt(const ConfigFields& fields) {
  require_one_of(fields, "quant_algo", {"FP8", "FP8_PER_CHANNEL_PER_TOKEN"});
  Selection selection{.ignored = {"lm_head"}};
  selection.ignore(fields, "ignore");
  selection.ignore(fields, "exclude_modules");
  return selection;
}

void check_compressed_weights(const ConfigFields& weights) {
  // Unless they say otherwise, these are 8-bit integers.
  const std::string type = weights.text("type").value_or("int");
  const int bits = weights.integer("num_bits", 1, 64).value_or(8);
  if (type != "float" || bits != 8) {
    weights.refuse("type",
                   fmt::format("is {}-bit {}; only 8-bit float is implemented", bits, type));
  }
  if (weights.flag("symmetric") == false) {
    weights.refuse("symmetric", "is false; only symmetric FP8 is implemented");
  }
  require_one_of(weights, "strategy", {"tensor", "channel", "block"});
  require_block_size(weights, "block_structure");
}

Selection read_compressed_tensors(const ConfigFields& fields) {
  Selection selection{.targets = {}};
  const ConfigFields groups = fields.object("config_groups");
  for (const std::string& name : groups.keys()) {
    const ConfigFields group = groups.object(name.c_str());
    if (!group.has("weights")) continue;
    check_compressed_weights(group.object("weights"));
    for (const std::string& target : group.texts("targets").value_or(Names{kEveryLinear})) {
      selection.targets.push_back(target);
    }
  }
  require_one_of(fields, "format", {"float-quantized", "naive-quantized", "dense"});
  require_one_of(fields.object("sparsity_config"), "format", {"dense"});
  if (!fields.object("transform_config").empty()) {
    fields.refuse("transform_config", "is set, but transforms are not implemented");
  }
  selection.ignore(fields, "ignore");
  return selection;
}

Result<Selection> read_config_entry(const ConfigFields& config) {
  const ConfigFields fields = config.object("quantization_config");
  const std::string method = fields.text("quant_method").value_or("quantized");
  Selection selection;
  if (fields.empty()) {
    selection.targets.clear();
  } else if (method == "fp8" || method == "fbgemm_fp8") {
    selection = read_fp8(fields);
  } else if (method == "compressed-tensors") {
    selection = read_compressed_tensors(fields);
  } else if (method == "modelopt") {
    selection = read_modelopt(fields);
  } else {
    config.refuse("quantization_config",
                  fmt::format("asks for {} weights; the methods implemented are fp8, fbgemm_fp8, "
                              "and FP8 from compressed-tensors or modelopt",
                              method));
  }
  LS_TRY(config.status());
  return selection;
}

Result<Selection> read_selection(const std::filesystem::path& folder, const ConfigFields& config) {
  if (config.object("quantization_config").has("quant_method")) return read_config_entry(config);
  const Result<ConfigFields> file = ConfigFields::read(folder / kModelOptFile);
  if (!file && file.error().code == ErrorCode::kNotFound) return read_config_entry(config);
  if (!file) return Failure(file.error());
  const ConfigFields fields = file->object("quantization");
  // With no algorithm, only the KV cache was calibrated.
  Selection selection = fields.has("quant_algo") ? read_modelopt(fields) : Selection{.targets = {}};
  LS_TRY(file->status());
  return selection;
}

// It counts only for experts that the config quantises.
DType expert_type(const ConfigFields& config, const ModelSpec& spec) {
  const char* key = "expert_dtype";
  const ConfigFields fields = config.has(key) ? config : config.object("quantization_config");
  require_one_of(fields, key, {"fp8", "fp4"});
  if (fields.text(key) != "fp4") return DType::kFP8;
  constexpr int kBlock = format_of(DType::kMXFP4).values;
  for (const int columns : {spec.hidden_size, spec.experts.value().intermediate_size}) {
    if (columns % kBlock == 0) continue;
    fields.refuse(key, fmt::format("is fp4, but rows of {} values are not whole blocks of {}",
                                   columns, kBlock));
  }
  return DType::kMXFP4;
}

// The first expert stands for all of its layer.
std::string module_of(const TensorSpec& matrix) {
  std::string module = matrix.name.substr(0, matrix.name.rfind('.'));
  if (matrix.experts > 0) module.insert(module.rfind('.'), ".0");
  return module;
}

}  // namespace

Status read_quantization(const std::filesystem::path& folder, const ConfigFields& config,
                         ModelSpec& spec) {
  LS_ASSIGN(const Selection selection, read_selection(folder, config));
  LS_TRY(config.status());
  for (const TensorSpec& tensor : quantizable_matrices(spec)) {
    if (tensor.name == kEmbeddingName) continue;
    const std::string module = module_of(tensor);
    const auto names_it = [&](const std::string& entry) { return names(entry, module); };
    if (std::ranges::any_of(selection.targets, names_it) &&
        std::ranges::none_of(selection.ignored, names_it)) {
      spec.matrix_types[tensor.name] = tensor.experts > 0 ? expert_type(config, spec) : DType::kFP8;
    }
  }
  return config.status();
}

}  // namespace lockstep
