#include "checkpoint/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/model_limits.h"

// An error in a frequency is multiplied by the position, so the float arithmetic here keeps the
// order of transformers' float32 tensor operations, where `number / tensor` is a reciprocal and
// then a product. Doubles stand where it computes with Python numbers.

namespace lockstep {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr char kPartKey[] = "partial_rotary_factor";
constexpr char kThetaKey[] = "rope_theta";

struct RopeConfig {
  ConfigFields fields;
  double theta;
  int original_positions;           // the context before scaling
  std::optional<double> amplitude;  // YaRN's, unless the fields give one

  std::optional<double> factor(const char* key) const {
    return fields.number(key, kLeastRopeFactor, kMostRopeFactor);
  }

  double required(const char* key) const {
    if (!fields.has(key)) fields.refuse(key, "is missing");
    return factor(key).value_or(1);
  }

  // For fields where the reference reads zero as "not set".
  std::optional<double> nonzero(const char* key) const {
    return fields.number(key, 0, kMostRopeFactor) == 0.0 ? std::nullopt : factor(key);
  }
};

// Positions that pair i takes to turn by one radian.
float period(double theta, int pair, int head_dim) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(head_dim);
  return static_cast<float>(std::pow(double{static_cast<float>(theta)}, double{exponent}));
}

void scale_linear(const RopeConfig& rope, ModelSpec& spec) {
  const auto factor = static_cast<float>(rope.required("factor"));
  for (float& frequency : spec.rope.inverse_frequencies) frequency /= factor;
}

void scale_llama3(const RopeConfig& rope, ModelSpec& spec) {
  const auto factor = static_cast<float>(rope.required("factor"));
  const double low = rope.required("low_freq_factor");
  const double high = rope.required("high_freq_factor");
  if (high < low) rope.fields.refuse("high_freq_factor", "is less than low_freq_factor");
  const double context = rope.original_positions;
  for (float& frequency : spec.rope.inverse_frequencies) {
    const float wavelength = 1 / frequency * static_cast<float>(kTurn);
    if (wavelength > static_cast<float>(context / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(context / high) && high > low) {
      const float turns = 1 / wavelength * static_cast<float>(context);
      const float smooth = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - smooth) * frequency / factor + smooth * frequency;
    }
  }
}

double yarn_amplitude(const RopeConfig& rope, double factor) {
  if (const auto given = rope.factor("attention_factor")) return *given;
  if (rope.amplitude) return *rope.amplitude;
  const auto numerator = rope.nonzero("mscale");
  const auto denominator = rope.nonzero("mscale_all_dim");
  if (!numerator || !denominator) return yarn_gain(factor);
  return yarn_gain(factor, *numerator) / yarn_gain(factor, *denominator);
}

// The pairs between which YaRN blends from unscaled to scaled frequencies.
std::pair<double, double> yarn_ramp(const Yarn& yarn, int head_dim) {
  const auto pair_turning = [&](double turns) {
    return head_dim * std::log(yarn.original_positions / (turns * kTurn)) /
           (2 * std::log(yarn.theta));
  };
  double first = pair_turning(yarn.beta_fast);
  double last = pair_turning(yarn.beta_slow);
  if (yarn.truncate) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, head_dim - 1.0);
  return {first, first == last ? last + 0.001 : last};
}

double extension_of(const RopeConfig& rope, const ModelSpec& spec) {
  const double context = rope.original_positions;
  return rope.factor("factor").value_or(spec.max_positions / context);
}

// Latent attention rotates only a part of each head, so its softmax takes the gain of the whole.
void scale_softmax(const RopeConfig& rope, ModelSpec& spec) {
  const auto weight = rope.nonzero("mscale_all_dim");
  if (!weight) return;
  const double gain = yarn_gain(extension_of(rope, spec), *weight);
  LatentSpec& latent = spec.latent.value();
  latent.softmax_scale = static_cast<float>(gain * gain / std::sqrt(latent.plain + latent.rotary));
}

void scale_yarn(const RopeConfig& rope, ModelSpec& spec) {
  const double factor = extension_of(rope, spec);
  Yarn yarn{.theta = rope.theta, .factor = factor, .original_positions = rope.original_positions};
  yarn.beta_fast = rope.nonzero("beta_fast").value_or(yarn.beta_fast);
  yarn.beta_slow = rope.nonzero("beta_slow").value_or(yarn.beta_slow);
  yarn.truncate = rope.fields.flag("truncate").value_or(yarn.truncate);
  yarn.amplitude = yarn_amplitude(rope, factor);
  apply_yarn(yarn, spec);
}

ConfigFields rope_fields(const ConfigFields& config) {
  const ConfigFields fields = config.object("rope_scaling");
  return fields.empty() ? config.object("rope_parameters") : fields;
}

double theta_of(const ConfigFields& fields, const char* key, double fallback) {
  return fields.number(key, 2, 1e30).value_or(fallback);
}

RopeConfig rope_config_of(const ConfigFields& config, const ConfigFields& fields, double theta,
                          const ModelSpec& spec) {
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (fields.mentions(layer_type)) {
      fields.refuse(layer_type, "is set, but RoPE that differs by layer is not implemented");
    }
  }
  const char* original = "original_max_position_embeddings";
  const auto positions =
      (config.has(original) ? config : fields).integer(original, 1, kMaxModelPositions);
  return {fields, theta, positions.value_or(spec.max_positions)};
}

// The elements of a head that turn, if `key` makes that `part` of them.
int rotated_part(const ConfigFields& fields, const char* key, double part, int head_dim) {
  const auto size = static_cast<int>(head_dim * part);
  if (size >= 2 && size % 2 == 0) return size;
  fields.refuse(key, fmt::format("turns {} of a head's {} elements; that must be even, and not 0",
                                 size, head_dim));
  return head_dim;
}

int rotated_part(const ConfigFields& fields, int head_dim) {
  return rotated_part(fields, kPartKey, fields.number(kPartKey, 0, 1).value_or(1), head_dim);
}

void set_rope(const RopeConfig& rope, int size, ModelSpec& spec) {
  spec.rope = unscaled_rope(rope.theta, size);
  const char* key = rope.fields.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.fields.text(key).value_or("default");
  if (spec.latent && type != "default") scale_softmax(rope, spec);
  if (type == "linear") {
    scale_linear(rope, spec);
  } else if (type == "llama3") {
    scale_llama3(rope, spec);
  } else if (type == "yarn") {
    scale_yarn(rope, spec);
  } else if (type != "default") {
    rope.fields.refuse(
        key, fmt::format("is '{}'; the RoPE types implemented are default, linear, llama3 and yarn",
                         type));
  }
}

int published_rotary(const ConfigFields& config, int head_dim) {
  if (config.has(kPartKey)) return rotated_part(config, head_dim);
  const char* key = "qk_rope_head_dim";
  const std::optional<double> size = config.integer(key, 1, head_dim);
  return rotated_part(config, key, size ? *size / head_dim : 0.125, head_dim);
}

// transformers saves each of the two ropes in full. A published config has only the scaling, which
// is for the layers that pool, and leaves their amplitude at 1.
void read_both_ropes(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  const ConfigFields fields = rope_fields(config);
  const bool saved = fields.has("main") && fields.has("compress");
  const ConfigFields main = fields.object("main");
  const ConfigFields compress = saved ? fields.object("compress") : fields;
  const int size =
      saved ? rotated_part(main, spec.head_dim) : published_rotary(config, spec.head_dim);
  if (saved && rotated_part(compress, spec.head_dim) != size) {
    compress.refuse(kPartKey, "differs from that of main, which is not implemented");
  }
  const double theta = theta_of(config, kThetaKey, family.rope_theta);
  const double pooled_theta = theta_of(config, "compress_rope_theta", 160000);
  RopeConfig pooled = rope_config_of(
      config, compress, saved ? theta_of(compress, kThetaKey, pooled_theta) : pooled_theta, spec);
  if (!saved) pooled.amplitude = 1;
  const RopeConfig plain = rope_config_of(config, main, theta_of(main, kThetaKey, theta), spec);
  set_rope(pooled, size, spec);
  spec.pooled.value().rotary = size;
  spec.pooled.value().rope = spec.rope;
  set_rope(plain, size, spec);
}

void read_one_rope(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  const ConfigFields fields = rope_fields(config);
  const auto holder = [&](const char* key) -> const ConfigFields& {
    return fields.has(key) ? fields : config;
  };
  int size = spec.latent ? spec.latent->rotary : spec.head_dim;
  if (family.lineage == Lineage::kMiniMaxM3) {
    size = rotated_part(holder(kPartKey), size);
  } else if (const double part = holder(kPartKey).number(kPartKey, 0, 1).value_or(1); part != 1) {
    holder(kPartKey).refuse(kPartKey, fmt::format("is {}; partial RoPE is not implemented for {}",
                                                  part, family.model_type));
  }
  const double theta = theta_of(holder(kThetaKey), kThetaKey, family.rope_theta);
  set_rope(rope_config_of(config, fields, theta, spec), size, spec);
}

}  // namespace

RopeSpec unscaled_rope(double theta, int head_dim) {
  RopeSpec rope;
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    rope.inverse_frequencies.push_back(1 / period(theta, pair, head_dim));
  }
  return rope;
}

double yarn_gain(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

void apply_yarn(const Yarn& yarn, ModelSpec& spec) {
  const auto size = static_cast<int>(2 * spec.rope.inverse_frequencies.size());
  const auto [first, last] = yarn_ramp(yarn, size);
  for (int pair = 0; pair < size / 2; ++pair) {
    const float along =
        (static_cast<float>(pair) - static_cast<float>(first)) / static_cast<float>(last - first);
    const float kept = 1 - std::clamp(along, 0.0f, 1.0f);
    const float scaled = 1 / (static_cast<float>(yarn.factor) * period(yarn.theta, pair, size));
    float& frequency = spec.rope.inverse_frequencies[pair];
    frequency = scaled * (1 - kept) + frequency * kept;
  }
  spec.rope.amplitude = static_cast<float>(yarn.amplitude);
  // Qwen's instructions for long contexts add YaRN and leave max_position_embeddings as it was.
  spec.max_positions = static_cast<int>(std::clamp<double>(yarn.original_positions * yarn.factor,
                                                           spec.max_positions, kMaxModelPositions));
}

Status read_rope(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  if (spec.pooled) {
    read_both_ropes(config, family, spec);
  } else {
    read_one_rope(config, family, spec);
  }
  return config.status();
}

}  // namespace lockstep
