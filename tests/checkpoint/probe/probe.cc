// Shows Python tests what the checkpoint library sees, so that they can compare it with
// transformers and huggingface_hub.
//   checkpoint_probe spec FOLDER               the ModelSpec, as JSON
//   checkpoint_probe weights FOLDER            each tensor's name, type and bytes in hexadecimal
//   checkpoint_probe locate MODEL LEVEL        the folder; LEVEL is config, text or weights

#include <fmt/format.h>

#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "checkpoint/locate.h"

namespace lockstep {
namespace {

Status print_spec(std::string_view folder) {
  LS_ASSIGN(const ModelSpec spec, read_model_spec(folder));
  std::vector<int> windows;
  for (const LayerSpec& layer : spec.layers) windows.push_back(layer.window);
  std::vector<std::string> shapes;
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    shapes.push_back(fmt::format(R"("{}": [{}])", tensor.name, fmt::join(tensor.shape, ",")));
  }
  fmt::print(R"({{"heads": {}, "kv_heads": {}, "head_dim": {}, "max_positions": {},
    "norm_epsilon": {}, "frequencies": [{}], "amplitude": {}, "windows": [{}], "tied": {},
    "dtype": "{}", "eos_ids": [{}], "shapes": {{{}}}}})",
             spec.heads, spec.kv_heads, spec.head_dim, spec.max_positions, spec.norm_epsilon,
             fmt::join(spec.rope.inverse_frequencies, ","), spec.rope.amplitude,
             fmt::join(windows, ","), spec.tied_embeddings, name_of(spec.dtype),
             fmt::join(spec.eos_ids, ","), fmt::join(shapes, ","));
  return {};
}

// Reads each tensor as two ranges of rows, as ranks do.
Status print_weights(std::string_view folder) {
  LS_ASSIGN(const ModelSpec spec, read_model_spec(folder));
  LS_ASSIGN(const auto checkpoint, open_checkpoint(folder, spec));
  for (const TensorSpec& tensor : manifest_of(spec).all()) {
    const DType dtype = checkpoint->dtype(tensor);
    fmt::print("{} {} ", tensor.name, name_of(dtype));
    const int64_t border = tensor.rows() / 3;
    for (const Range rows : {Range{0, border}, Range{border, tensor.rows()}}) {
      std::vector<uint8_t> bytes(rows.size() * tensor.columns() * size_of(dtype));
      LS_TRY(checkpoint->read_rows(tensor, rows, std::as_writable_bytes(std::span(bytes))));
      fmt::print("{:02x}", fmt::join(bytes, ""));
    }
    fmt::print("\n");
  }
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

Status run(const std::vector<std::string_view>& words) {
  if (words.size() == 2 && words[0] == "spec") return print_spec(words[1]);
  if (words.size() == 2 && words[0] == "weights") return print_weights(words[1]);
  if (words.size() == 3 && words[0] == "locate") return print_location(words[1], words[2]);
  return invalid("usage: checkpoint_probe spec FOLDER | weights FOLDER | locate MODEL LEVEL");
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const lockstep::Status status = lockstep::run({argv + 1, argv + argc});
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
