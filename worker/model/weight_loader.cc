#include "worker/model/weight_loader.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "kernels/random.h"

namespace lockstep {
namespace {

// Each token has a random first expert and a random stride, too short to come round again.
std::vector<float> dummy_table(int64_t vocab, const RoutingRule& rule, uint64_t key) {
  std::vector<float> table;
  for (int64_t id = 0; id < vocab; ++id) {
    const uint64_t bits = random_bits(key, id);
    const auto first = static_cast<int>(bits % rule.experts);
    const auto stride = static_cast<int>(1 + (bits >> 32) % (rule.experts / rule.chosen));
    for (int i = 0; i < rule.chosen; ++i) {
      table.push_back(static_cast<float>((first + i * stride) % rule.experts));
    }
  }
  return table;
}

Status check_table(const std::string& name, std::span<const float> table, const RoutingRule& rule) {
  for (int64_t at = 0; at < std::ssize(table); ++at) {
    const float expert = table[at];
    const int64_t id = at / rule.chosen;
    if (!(expert >= 0 && expert < static_cast<float>(rule.experts)) ||
        expert != std::floor(expert)) {
      return invalid("{} gives token {} expert {}, and there are {}", name, id, expert,
                     rule.experts);
    }
    if (std::count(&table[id * rule.chosen], &table[at], expert) > 0) {
      return invalid("{} gives token {} expert {} twice", name, id, expert);
    }
  }
  return {};
}

}  // namespace

DummyRange preserving_range(int64_t inputs) {
  return {.spread = std::sqrt(3.0f / static_cast<float>(inputs))};
}

int WeightLoader::tile_rows(DType held) const {
  return is_blocked(held) ? backend_.traits().block_tile.rows : 1;
}

bool WeightLoader::can_cut(const ConstTensor& matrix, Range rows) const {
  const int tile = tile_rows(matrix.dtype);
  return rows.begin % tile == 0 && (rows.end % tile == 0 || rows.end == matrix.rows);
}

Result<ExpertMatrix> WeightLoader::experts(const TensorSpec& tensor, Range held, Range outputs) {
  const DType dtype = backend_.weight_type(tensor.dtype);
  const auto count = static_cast<int>(held.size());
  const auto rows = static_cast<int>(outputs.size());
  const int pitch = round_up(rows, tile_rows(dtype));
  LS_ASSIGN(const Tensor out,
            arena_.weight(dtype, count * pitch, static_cast<int>(tensor.columns())));
  // Whole matrices with no rows between them are one read.
  const int together = rows == tensor.expert_rows() && rows == pitch ? count : 1;
  for (int64_t i = 0; i < count; i += together) {
    const int64_t first_row = (held.begin + i) * tensor.expert_rows() + outputs.begin;
    const Range place{i * pitch, (i + together - 1) * pitch + rows};
    LS_TRY(source_.read(tensor, matrix_range(tensor), {first_row}, out, place));
  }
  return ExpertMatrix{out, rows, pitch};
}

Result<LinearWeights> WeightLoader::linear(std::span<const LinearPart> parts) {
  LinearWeights weights;
  const auto weight_type = [this](DType stored) { return backend_.weight_type(stored); };
  for (const PartStack& stack : stacks_of(parts, weight_type)) {
    LS_ASSIGN(weights.matrices.emplace_back(), matrix(stack));
  }
  const auto has_bias = [](const LinearPart& part) { return part.tensors.bias.has_value(); };
  LS_CHECK(std::ranges::is_partitioned(parts, has_bias));
  const std::span biased = parts.first(std::ranges::count_if(parts, has_bias));
  for (const LinearPart& part : biased) weights.biased += static_cast<int>(part.rows.size());
  LS_ASSIGN(weights.bias, bias(biased, weights.biased));
  return weights;
}

Result<ConstTensor> WeightLoader::rows_of(const TensorSpec& tensor, Range rows, DummyRange dummy) {
  LS_ASSIGN(const Tensor out,
            arena_.weight(backend_.weight_type(tensor.dtype), static_cast<int>(rows.size()),
                          static_cast<int>(tensor.columns())));
  LS_TRY(source_.read(tensor, dummy, {rows.begin}, out, {0, out.rows}));
  return ConstTensor(out);
}

Result<ConstTensor> WeightLoader::matrix(const PartStack& stack) {
  LS_ASSIGN(const Tensor out, arena_.weight(stack.dtype, stack.rows, stack.columns));
  Range place;
  for (const auto& [tensors, rows, columns] : stack.parts) {
    LS_CHECK(columns.begin % format_of(out.dtype).values == 0);
    place = {place.end, place.end + rows.size()};
    LS_TRY(source_.read(tensors.weight, matrix_range(tensors.weight), {rows.begin, columns.begin},
                        out, place));
  }
  return ConstTensor(out);
}

Result<const float*> WeightLoader::bias(std::span<const LinearPart> parts, int outputs) {
  if (parts.empty()) return nullptr;
  LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, outputs, 1));
  Range place;
  for (const LinearPart& part : parts) {
    place = {place.end, place.end + part.rows.size()};
    LS_TRY(source_.read(part.tensors.bias.value(), kBiasRange, {part.rows.begin}, out, place));
  }
  return out.row<float>(0);
}

Result<const float*> WeightLoader::floats(const std::optional<TensorSpec>& tensor,
                                          DummyRange dummy) {
  if (!tensor) return nullptr;
  return floats(*tensor, {0, tensor->rows()}, dummy);
}

Result<const float*> WeightLoader::floats(const TensorSpec& tensor, Range rows, DummyRange dummy) {
  LS_ASSIGN(const Tensor out, arena_.weight(DType::kF32, static_cast<int>(rows.size()), 1));
  LS_TRY(source_.read(tensor, dummy, {rows.begin}, out, {0, out.rows}));
  return out.row<float>(0);
}

Result<const float*> WeightLoader::norm(const std::optional<TensorSpec>& tensor) {
  if (!tensor || norm_offset_ == 0) return floats(tensor, kNormRange);
  LS_ASSIGN(std::vector<float> values,
            on_host(*tensor, {kNormRange.centre - norm_offset_, kNormRange.spread}));
  for (float& value : values) value += norm_offset_;
  return upload(values);
}

Result<ConstTensor> WeightLoader::expert_table(const TensorSpec& tensor, const RoutingRule& rule) {
  const auto vocab = static_cast<int>(tensor.rows() / rule.chosen);
  std::vector<float> values;
  if (source_.is_dummy()) {
    values = dummy_table(vocab, rule, XXH3_64bits(tensor.name.data(), tensor.name.size()));
  } else {
    LS_ASSIGN(values, on_host(tensor, {}));
  }
  LS_TRY(check_table(tensor.name, values, rule));
  LS_ASSIGN(const float* const data, upload(values));
  return ConstTensor{reinterpret_cast<const std::byte*>(data), DType::kF32, vocab, rule.chosen,
                     rule.chosen};
}

Result<std::vector<float>> WeightLoader::on_host(const TensorSpec& tensor, DummyRange dummy) {
  Arena passing(backend_);
  LS_ASSIGN(const Tensor staged, passing.dense(DType::kF32, static_cast<int>(tensor.rows()), 1));
  const Status read = source_.read(tensor, dummy, {}, staged, {0, staged.rows});
  const Status finished = source_.finish();
  LS_TRY(read);
  LS_TRY(finished);
  std::vector<float> values(staged.rows);
  backend_.copy(values.data(), staged.data, bytes_of(DType::kF32, staged.rows));
  LS_TRY(backend_.finish());
  return values;
}

Result<const float*> WeightLoader::upload(std::span<const float> values) {
  LS_ASSIGN(float* const data, arena_.array<float>(std::ssize(values)));
  backend_.copy(data, values.data(), static_cast<int64_t>(values.size_bytes()));
  LS_TRY(backend_.finish());
  return data;
}

}  // namespace lockstep
