#include "coordinator/api/generate/sampling_defaults.h"

#include <limits>

#include "checkpoint/config_fields.h"
#include "checkpoint/gguf/metadata.h"
#include "checkpoint/locate.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

constexpr int kMostCount = std::numeric_limits<int>::max();
constexpr double kMostTemperature = std::numeric_limits<float>::max();

Result<SamplingDefaults> read_config(const std::filesystem::path& path) {
  const Result<ConfigFields> config = ConfigFields::read(path);
  if (!config && config.error().code == ErrorCode::kNotFound) return SamplingDefaults();
  LS_TRY(config);
  const auto count = [&](const char* key) {
    return static_cast<int>(config->number(key, -1, kMostCount).value_or(0));
  };
  const SamplingDefaults defaults{
      .temperature = config->number("temperature", 0, kMostTemperature).value_or(1),
      .top_k = count("top_k"),
      .top_p = config->number("top_p", 0, 1).value_or(1),
      .min_p = config->number("min_p", 0, 1).value_or(0),
      .repetition_penalty =
          config->number("repetition_penalty", kMinRepetitionPenalty, kMaxRepetitionPenalty)
              .value_or(1),
      .max_tokens = count("max_new_tokens")};
  LS_TRY(config->status());
  return defaults;
}

Result<SamplingDefaults> read_gguf(const std::filesystem::path& path) {
  LS_ASSIGN(const GgufMetadata metadata, GgufMetadata::read(path));
  SamplingDefaults defaults;
  LS_ASSIGN(defaults.temperature, metadata.number("general.sampling.temp", 0, kMostTemperature, 1));
  LS_ASSIGN(defaults.top_k, metadata.integer("general.sampling.top_k", -1, kMostCount, 0));
  LS_ASSIGN(defaults.top_p, metadata.number("general.sampling.top_p", 0, 1, 1));
  LS_ASSIGN(defaults.min_p, metadata.number("general.sampling.min_p", 0, 1, 0));
  LS_ASSIGN(defaults.repetition_penalty,
            metadata.number("general.sampling.penalty_repeat", kMinRepetitionPenalty,
                            kMaxRepetitionPenalty, 1));
  return defaults;
}

}  // namespace

Result<SamplingDefaults> SamplingDefaults::read(const std::filesystem::path& model) {
  auto defaults = is_gguf(model) ? read_gguf(model) : read_config(model / "generation_config.json");
  if (defaults) return defaults;
  return invalid("{} (--generation-config vllm ignores the model's sampling defaults)",
                 defaults.error().message);
}

std::string SamplingDefaults::text() const {
  return fmt::format("temperature={} top_k={} top_p={} min_p={} repetition_penalty={}{}",
                     static_cast<float>(temperature), top_k, static_cast<float>(top_p),
                     static_cast<float>(min_p), static_cast<float>(repetition_penalty),
                     max_tokens > 0 ? fmt::format(" max_tokens={}", max_tokens) : "");
}

}  // namespace lockstep
