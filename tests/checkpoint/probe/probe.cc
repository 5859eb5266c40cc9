// Shows Python tests what the checkpoint library sees, so that they can compare it with
// transformers and huggingface_hub.
//   checkpoint_probe spec MODEL [q8_0|fp8]  the ModelSpec, as JSON, after --quantization
//   checkpoint_probe weights MODEL          each tensor's name, type and bytes in hexadecimal
//   checkpoint_probe values MODEL           the same, with the bytes of its values in float32
//   checkpoint_probe facts MODEL            the fingerprint and the cache's scales, as JSON
//   checkpoint_probe locate MODEL LEVEL     the path; LEVEL is config, text or weights
// A last word of --mtp reads the model as --speculative mtp does.

#include <fmt/format.h>

#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/locate.h"

namespace lockstep {
namespace {

struct ProbedModel {
  std::string_view path;
  Speculation speculation = Speculation::kOff;

  Result<ModelSpec> spec() const {
    LS_ASSIGN(const ModelSpec stored, read_model_spec(path));
    return with_speculation(stored, speculation);
  }
};

// The sizes that no tensor's shape shows.
std::string latent_of(const ModelSpec& spec) {
  if (!spec.latent) return "null";
  const LatentSpec& latent = *spec.latent;
  const IndexerSpec indexer = latent.indexer.value_or(IndexerSpec{});
  return fmt::format(R"({{"interleaved": {}, "softmax_scale": {}, "norm_epsilon": {},
    "selected": {}, "index_interleaved": {}}})",
                     latent.interleaved, latent.softmax_scale, latent.norm_epsilon,
                     indexer.selected, indexer.interleaved);
}

std::string recurrent_of(const ModelSpec& spec) {
  if (!spec.recurrent) return "null";
  const RecurrentSpec& sizes = *spec.recurrent;
  return fmt::format(R"({{"groups": {}, "state": {}, "rank": {}, "angles": {}, "chunk": {},
    "mimo": {}, "a_floor": {}}})",
                     sizes.groups, sizes.state, sizes.rank, sizes.angles, sizes.chunk, sizes.mimo,
                     sizes.a_floor);
}

std::string experts_of(const ModelSpec& spec) {
  if (!spec.experts) return "null";
  const RoutingRule& rule = spec.experts->routing;
  return fmt::format(R"({{"count": {}, "chosen": {}, "sigmoid": {}, "normalize": {}, "scale": {},
    "groups": {}, "chosen_groups": {}}})",
                     rule.experts, rule.chosen, rule.scoring == Scoring::kSigmoid, rule.normalize,
                     rule.scale, rule.groups, rule.chosen_groups);
}

std::string key_blocks_of(const ModelSpec& spec) {
  if (!spec.key_blocks) return "null";
  return fmt::format(R"({{"block": {}, "selected": {}, "local": {}}})", spec.key_blocks->block,
                     spec.key_blocks->selected, spec.key_blocks->local);
}

std::string pooled_of(const ModelSpec& spec) {
  if (!spec.pooled) return "null";
  const PooledSpec& sizes = *spec.pooled;
  const StreamsSpec& streams = spec.streams.value();
  std::vector<int> rates;
  for (const LayerSpec& layer : spec.layers) rates.push_back(layer.pooling);
  return fmt::format(R"({{"rates": [{}], "rotary": {}, "selected": {}, "frequencies": [{}],
    "amplitude": {}, "iterations": {}, "epsilon": {}, "softplus": {}}})",
                     fmt::join(rates, ","), sizes.rotary, sizes.indexer.selected,
                     fmt::join(sizes.rope.inverse_frequencies, ","), sizes.rope.amplitude,
                     streams.iterations, streams.epsilon,
                     spec.experts.value().routing.scoring == Scoring::kSqrtSoftplus);
}

std::string gating_of(const Gating& gating) {
  if (gating == Gating{}) return "null";
  return fmt::format("[{}, {}, {}]", gating.limit, gating.sharpness, gating.up_offset);
}

Status print_spec(ProbedModel model, std::optional<DType> quantization) {
  LS_ASSIGN(const ModelSpec stored, model.spec());
  LS_ASSIGN(const ModelSpec spec, with_quantization(stored, quantization));
  std::vector<int> windows;
  for (const LayerSpec& layer : spec.layers) windows.push_back(layer.window);
  std::vector<std::string> shapes;
  std::vector<std::string> types;
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    shapes.push_back(fmt::format(R"("{}": [{}])", tensor.name, fmt::join(tensor.shape, ",")));
    if (tensor.is_matrix())
      types.push_back(fmt::format(R"("{}": "{}")", tensor.name, name_of(tensor.dtype)));
  }
  fmt::print(R"({{"heads": {}, "kv_heads": {}, "head_dim": {}, "max_positions": {},
    "norm_epsilon": {}, "frequencies": [{}], "amplitude": {}, "windows": [{}], "tied": {},
    "dtype": "{}", "eos_ids": [{}], "shapes": {{{}}}, "types": {{{}}}, "experts": {},
    "latent": {}, "recurrent": {}, "key_blocks": {}, "pooled": {}, "gating": {},
    "norm_offset": {}}})",
             spec.heads, spec.kv_heads, spec.head_dim, spec.max_positions, spec.norm_epsilon,
             fmt::join(spec.rope.inverse_frequencies, ","), spec.rope.amplitude,
             fmt::join(windows, ","), spec.tied_embeddings, name_of(spec.dtype),
             fmt::join(spec.eos_ids, ","), fmt::join(shapes, ","), fmt::join(types, ","),
             experts_of(spec), latent_of(spec), recurrent_of(spec), key_blocks_of(spec),
             pooled_of(spec), gating_of(spec.gating), spec.norm_offset);
  return {};
}

std::vector<std::byte> floats_of(std::span<const std::byte> rows, DType dtype, int64_t columns) {
  const int64_t row_bytes = bytes_of(dtype, columns);
  const int64_t float_bytes = bytes_of(DType::kF32, columns);
  std::vector<std::byte> floats(std::ssize(rows) / row_bytes * float_bytes);
  for (int64_t row = 0; row * row_bytes < std::ssize(rows); ++row) {
    convert(dtype, &rows[row * row_bytes], DType::kF32, &floats[row * float_bytes], columns);
  }
  return floats;
}

std::string hex_of(std::span<const std::byte> bytes) {
  std::string text(2 * bytes.size(), '0');
  char* digit = text.data();
  for (const std::byte byte : bytes) {
    *digit++ = "0123456789abcdef"[static_cast<int>(byte) / 16];
    *digit++ = "0123456789abcdef"[static_cast<int>(byte) % 16];
  }
  return text;
}

// Reads each tensor as two ranges of rows, as ranks do.
Status print_weights(ProbedModel model, bool as_floats) {
  LS_ASSIGN(const ModelSpec spec, model.spec());
  LS_ASSIGN(const auto checkpoint, open_checkpoint(model.path, spec));
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    const DType dtype = checkpoint->dtype(tensor);
    fmt::print("{} {} ", tensor.name, name_of(dtype));
    const int64_t border = tensor.rows() / 3;
    for (const Range rows : {Range{0, border}, Range{border, tensor.rows()}}) {
      std::vector<std::byte> bytes(rows.size() * bytes_of(dtype, tensor.columns()), std::byte{255});
      LS_TRY(checkpoint->read_rows(tensor, rows, bytes));
      fmt::print("{}", hex_of(as_floats ? floats_of(bytes, dtype, tensor.columns()) : bytes));
    }
    fmt::print("\n");
  }
  return {};
}

Status print_facts(ProbedModel model) {
  LS_ASSIGN(const ModelSpec spec, model.spec());
  LS_ASSIGN(const auto checkpoint, open_checkpoint(model.path, spec));
  LS_ASSIGN(const std::string fingerprint, fingerprint_of(spec, checkpoint.get()));
  std::vector<std::string> scales;
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    const auto [key, value] = checkpoint->cache_scales(layer);
    scales.push_back(fmt::format("[{}, {}]", key, value));
  }
  fmt::print(R"({{"fingerprint": "{}", "cache_scales": [{}]}})", fingerprint,
             fmt::join(scales, ","));
  return {};
}

Status print_location(std::string_view model, std::string_view level) {
  const ModelFiles files = level == "config" ? ModelFiles::kConfig
                           : level == "text" ? ModelFiles::kText
                                             : ModelFiles::kWeights;
  LS_ASSIGN(const std::filesystem::path folder, locate_model(model, files));
  fmt::print("{}\n", folder.string());
  return {};
}

Status run(std::vector<std::string_view> words) {
  ProbedModel model{words.size() > 1 ? words[1] : ""};
  if (words.size() > 2 && words.back() == "--mtp") {
    model.speculation = Speculation::kMtp;
    words.pop_back();
  }
  if (words.size() == 2 && words[0] == "spec") return print_spec(model, {});
  if (words.size() == 3 && words[0] == "spec")
    return print_spec(model, words[2] == "fp8" ? DType::kFP8 : DType::kQ8_0);
  if (words.size() == 2 && words[0] == "weights") return print_weights(model, false);
  if (words.size() == 2 && words[0] == "values") return print_weights(model, true);
  if (words.size() == 2 && words[0] == "facts") return print_facts(model);
  if (words.size() == 3 && words[0] == "locate") return print_location(words[1], words[2]);
  return invalid("usage: checkpoint_probe spec|weights|values|facts MODEL, or locate MODEL LEVEL");
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const lockstep::Status status = lockstep::run({argv + 1, argv + argc});
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
