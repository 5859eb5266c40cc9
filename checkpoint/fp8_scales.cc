#include "checkpoint/fp8_scales.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/check.h"
#include "checkpoint/model_limits.h"

namespace lockstep {
namespace {

constexpr BlockFormat kFormat = format_of(DType::kFP8);

// Each ends the name of a tensor.
constexpr const char* kUnusedScales[] = {
    ".input_scale", ".input_scale_ub", ".activation_scale", "_activation_scale",
    ".q_scale",     ".prob_scale",     ".output_scale",
};

// `name` is in `stored`.
Result<std::vector<float>> take_values(StoredTensors& stored, const std::string& name,
                                       int64_t most) {
  const StoredTensor tensor = std::move(stored.extract(name).mapped());
  if (tensor.values() < 1 || tensor.values() > most) {
    return tensor.refuse(fmt::format("has {} values; expected 1 to {}", tensor.values(), most));
  }
  LS_ASSIGN(std::vector<float> values, tensor.read_values({0, tensor.values()}));
  const auto finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(values, finite)) return tensor.refuse("has a value that is not finite");
  return values;
}

// `letter` is k or v. The last name that is there wins. Scales for each head become their largest.
Result<float> take_cache_scale(StoredTensors& stored, const std::string& attention, char letter,
                               float fallback) {
  float scale = fallback;
  for (const std::string& name : {fmt::format("{}.{}_proj.output_scale", attention, letter),
                                  fmt::format("{0}.{1}_proj.{1}_scale", attention, letter),
                                  fmt::format("{}.attn.{}_scale", attention, letter),
                                  fmt::format("{}.{}_scale", attention, letter)}) {
    if (!stored.contains(name)) continue;
    LS_ASSIGN(const std::vector<float> values, take_values(stored, name, kMaxModelHeads));
    scale = std::ranges::max(values);
  }
  // A scale that was never calibrated is saved as 0 or -1.
  return scale > 0 ? scale : 1;
}

}  // namespace

Result<WeightScales> WeightScales::take(StoredTensors& stored, const std::string& matrix_name) {
  const StoredTensor& matrix = stored.at(matrix_name);
  // For all its name, weight_scale_inv multiplies the codes just as weight_scale does.
  std::string name = matrix_name + "_scale_inv";
  if (!stored.contains(name)) name = matrix_name + "_scale";
  if (!stored.contains(name)) {
    return matrix.refuse(fmt::format("is FP8, but there is neither {0} nor {0}_inv", name));
  }
  const StoredTensor& tensor = stored.at(name);
  const int64_t rows = matrix.shape.rbegin()[1];
  const int64_t block_rows = ceil_div(rows, kFormat.values);
  const int64_t blocks_across = ceil_div(matrix.shape.back(), kFormat.values);
  const bool stacked = matrix.shape.size() == 3;
  if (stacked && (tensor.shape.empty() || tensor.shape[0] != matrix.shape[0])) {
    return tensor.refuse(fmt::format("has shape [{}]; expected scales for each of {} experts",
                                     fmt::join(tensor.shape, ", "), matrix.shape[0]));
  }
  // Of one matrix's scales.
  const std::vector shape(tensor.shape.begin() + (stacked ? 1 : 0), tensor.shape.end());
  const int64_t count = tensor.values() / (matrix.rows() / rows);
  const int64_t down = shape.empty() ? 1 : shape[0];
  // A fused gate and up each have their own, even where one tile would cover both.
  const bool by_halves =
      stacked && down == 2 && rows % 2 == 0 &&
      (count == 2 || (block_rows == 1 && shape == std::vector{down, blocks_across}));
  WeightScales scales;
  scales.tiles_across_ = shape.size() < 2 ? 1 : shape[1];
  if (count == 1) {
    scales.tile_rows_ = rows;
  } else if (shape == std::vector{block_rows, blocks_across}) {
    scales.tile_rows_ = kFormat.values;
  } else if (by_halves) {
    scales.tile_rows_ = rows / 2;
  } else if (down != rows || count != rows) {
    return tensor.refuse(fmt::format(
        "has shape [{}]; expected {}one scale, [{}, 1] for channels or [{}, {}] for 128x128 blocks",
        fmt::join(tensor.shape, ", "), stacked ? "for each expert " : "", rows, block_rows,
        blocks_across));
  }
  LS_ASSIGN(scales.scales_, take_values(stored, name, tensor.values()));
  return scales;
}

Status WeightScales::read_rows(const StoredTensor& matrix, Range rows,
                               std::span<std::byte> out) const {
  const int64_t columns = matrix.shape.back();
  const int64_t matrix_rows = matrix.shape.rbegin()[1];
  const int64_t tiles_down = ceil_div(matrix_rows, tile_rows_);
  LS_CHECK(rows.size() * bytes_of(DType::kFP8, columns) == std::ssize(out));
  // The codes land at the end of `out`. Each block is longer than its codes, so spreading them from
  // the front never overwrites one that has yet to move.
  const std::span<std::byte> landed = out.last(rows.size() * columns);
  LS_TRY(matrix.read_rows(rows, landed));
  const std::byte* codes = landed.data();
  std::byte* block = out.data();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t tile = row / matrix_rows * tiles_down + row % matrix_rows / tile_rows_;
    const float* const scales = &scales_[tile * tiles_across_];
    for (int64_t column = 0; column < columns; column += kFormat.values) {
      const int64_t count = std::min<int64_t>(kFormat.values, columns - column);
      std::memcpy(block, &scales[tiles_across_ == 1 ? 0 : column / kFormat.values], sizeof(float));
      std::memmove(block + kFormat.header_bytes, codes, count);
      std::memset(block + kFormat.header_bytes + count, 0, kFormat.values - count);
      codes += count;
      block += kFormat.bytes();
    }
  }
  return {};
}

Result<std::vector<CacheScales>> take_cache_scales(StoredTensors& stored, int layers) {
  std::vector<CacheScales> all(layers);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string attention = fmt::format("model.layers.{}.self_attn", layer);
    float shared = 1;
    if (const std::string name = attention + ".kv_scale"; stored.contains(name)) {
      LS_ASSIGN(const std::vector<float> values, take_values(stored, name, 1));
      shared = values[0];
    }
    LS_ASSIGN(all[layer].key, take_cache_scale(stored, attention, 'k', shared));
    LS_ASSIGN(all[layer].value, take_cache_scale(stored, attention, 'v', shared));
  }
  return all;
}

Status drop_unused_scales(StoredTensors& stored) {
  for (const auto& [name, tensor] : stored) {
    if (!name.ends_with(".weight_zero_point")) continue;
    const int64_t count = std::min<int64_t>(tensor.values(), kMaxVocabulary);
    LS_ASSIGN(const std::vector<float> values, tensor.read_values({0, count}));
    if (std::ranges::count(values, 0.0f) != tensor.values()) {
      return tensor.refuse("is not zero; only symmetric FP8 is implemented");
    }
  }
  std::erase_if(stored, [](const auto& entry) {
    const auto ends_name = [&](const char* end) { return entry.first.ends_with(end); };
    return ends_name("_zero_point") || std::ranges::any_of(kUnusedScales, ends_name);
  });
  return {};
}

}  // namespace lockstep
