#include "checkpoint/mamba_config.h"

#include <bit>
#include <limits>

#include "base/range.h"
#include "checkpoint/model_limits.h"

namespace lockstep {
namespace {

// No key sets these.
constexpr int kMambaPositions = 1 << 20;
constexpr int kMlpMultiple = 128;
constexpr float kMambaEpsilon = 1e-5f;

void refuse_other_layers(const ConfigFields& config, const ConfigFields& ssm) {
  if (const auto layer = ssm.text("layer"); layer != "Mamba3") {
    ssm.refuse("layer",
               fmt::format("is {}; only Mamba3 is implemented",
                           layer ? fmt::format("'{}'", *layer) : "missing, which means Mamba1"));
  }
  if (!config.integers("attn_layer_idx").empty()) {
    config.refuse("attn_layer_idx", "is set, but attention among Mamba layers is not implemented");
  }
  if (config.flag("rms_norm") == false) {
    config.refuse("rms_norm", "is false, but LayerNorm is not implemented");
  }
}

void read_backbone(const ConfigFields& config, ModelSpec& spec) {
  spec.hidden_size = config.integer("d_model", 1, kMaxModelWidth).value_or(2560);
  spec.intermediate_size =
      round_up(config.integer("d_intermediate", 0, kMaxModelWidth).value_or(0), kMlpMultiple);
  spec.layers.resize(config.integer("n_layer", 1, kMaxLayers).value_or(64));
  spec.vocab_size =
      round_up(config.integer("vocab_size", 1, kMaxVocabulary).value_or(50277),
               config.integer("pad_vocab_size_multiple", 1, kMaxVocabulary).value_or(8));
  if (spec.vocab_size > kMaxVocabulary) {
    config.refuse("vocab_size", fmt::format("is {} with its padding; the limit is {}",
                                            spec.vocab_size, kMaxVocabulary));
  }
  spec.tied_embeddings = config.flag("tie_embeddings").value_or(true);
}

void read_mamba_heads(const ConfigFields& ssm, ModelSpec& spec, RecurrentSpec& sizes) {
  const double expand = ssm.number("expand", 0, kMaxModelWidth).value_or(2);
  const auto inner = static_cast<int64_t>(expand * spec.hidden_size);
  spec.head_dim = ssm.integer("headdim", 1, kMaxModelHeadDim).value_or(64);
  const int64_t heads = inner / spec.head_dim;
  if (inner % spec.head_dim != 0 || heads < 1 || heads > kMaxModelHeads) {
    return ssm.refuse("headdim",
                      fmt::format("is {}; it must divide expand * d_model, which is {}, into 1 to "
                                  "{} heads",
                                  spec.head_dim, inner, kMaxModelHeads));
  }
  spec.heads = static_cast<int>(heads);
  sizes.groups = ssm.integer("ngroups", 1, kMaxModelHeads).value_or(1);
  if (spec.heads % sizes.groups != 0) {
    ssm.refuse("ngroups",
               fmt::format("is {}, which does not divide the {} heads", sizes.groups, spec.heads));
  }
}

void read_state(const ConfigFields& ssm, RecurrentSpec& sizes) {
  sizes.state = ssm.integer("d_state", 2, kMaxModelState).value_or(128);
  if (sizes.state % 2 != 0) ssm.refuse("d_state", fmt::format("is {}, which is odd", sizes.state));
  const double fraction = ssm.number("rope_fraction", 0, 1).value_or(0.5);
  sizes.angles = static_cast<int>(sizes.state * fraction) / 2;
  if (sizes.angles == 0) {
    ssm.refuse("rope_fraction",
               fmt::format("is {}, which rotates no pair of a state of {}", fraction, sizes.state));
  }
}

// As upstream, a model that is not MIMO has rank 1 whatever mimo_rank says.
void read_rank(const ConfigFields& ssm, RecurrentSpec& sizes) {
  sizes.mimo = ssm.flag("is_mimo").value_or(false);
  if (!sizes.mimo) return;
  sizes.rank = ssm.integer("mimo_rank", 0, std::numeric_limits<int>::max()).value_or(4);
  if (sizes.rank > kMaxModelRank || !std::has_single_bit(static_cast<unsigned>(sizes.rank))) {
    ssm.refuse("mimo_rank", fmt::format("is {}; only 1, 2, 4 and 8 are implemented", sizes.rank));
  }
}

}  // namespace

bool is_mamba_config(const ConfigFields& config) {
  return !config.has("model_type") && config.mentions("ssm_cfg");
}

Status read_mamba(const ConfigFields& config, ModelSpec& spec) {
  const ConfigFields ssm = config.object("ssm_cfg");
  refuse_other_layers(config, ssm);
  spec.model_type = "mamba3";
  spec.kv_heads = 1;
  spec.max_positions = kMambaPositions;
  spec.norm_epsilon = kMambaEpsilon;
  read_backbone(config, spec);

  RecurrentSpec& sizes = spec.recurrent.emplace();
  read_mamba_heads(ssm, spec, sizes);
  read_state(ssm, sizes);
  read_rank(ssm, sizes);
  sizes.chunk = ssm.integer("chunk_size", 1, kMaxModelChunk).value_or(64);
  sizes.out_norm = ssm.flag("is_outproj_norm").value_or(false);
  sizes.a_floor = static_cast<float>(ssm.number("A_floor", 0, kMaxDecayFloor).value_or(1e-4));
  sizes.norm_epsilon = kMambaEpsilon;
  return config.status();
}

}  // namespace lockstep
