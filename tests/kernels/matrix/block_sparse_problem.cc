#include "tests/kernels/matrix/block_sparse_problem.h"

#include <algorithm>
#include <climits>
#include <numbers>
#include <numeric>

#include "tests/kernels/matrix/attended_rows.h"

namespace lockstep {
namespace {

// In base 2, of the one head.
Estimate log_sum_exp_of(const AttentionInputs& inputs) {
  std::vector<double> scores;
  double error = 0;
  for (const float* const row : inputs.rows) {
    const Estimate product =
        dot_product(inputs.q[0] + inputs.values, row + inputs.values, inputs.values);
    scores.push_back(inputs.scale * product.value);
    error = std::max(error, inputs.scale * product.error);
  }
  const double best = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - best);
  const double value = best + std::log(total);
  error += 0x1p-22 * (std::abs(value) + static_cast<double>(scores.size()) + 8);
  return {value * std::numbers::log2e, error * std::numbers::log2e};
}

}  // namespace

std::string name_of(const BlockSparseShape& shape) {
  return fmt::format(
      "{} x {} heads ({} KV) of {}, {} queries, {} keys, blocks of {}, {} first{}", shape.batch,
      shape.heads, shape.kv_heads, shape.head_dim, shape.queries, shape.keys, shape.block,
      shape.order == HeadOrder::kHeadsFirst ? "heads" : "tokens", shape.causal ? ", causal" : "");
}

BlockSparseProblem::BlockSparseProblem(const BlockSparseShape& shape, DType type, int list_length,
                                       uint64_t seed)
    : shape(shape),
      type(type),
      list_length(list_length),
      // A sum of n products of numbers in ±1 has a deviation of sqrt(n) / 3.
      q(random_matrix(shape.batch * shape.heads * shape.queries, shape.head_dim, type, 3 * seed,
                      6 / scale / std::sqrt(static_cast<float>(shape.head_dim)))),
      k(random_matrix(shape.batch * shape.kv_heads * shape.keys, shape.head_dim, type,
                      3 * seed + 1)),
      v(random_matrix(k.rows, shape.head_dim, type, 3 * seed + 2)),
      generator_(seed) {
  std::vector<int32_t> blocks(shape.key_blocks());
  std::iota(blocks.begin(), blocks.end(), 0);
  const int32_t strays[] = {-1, shape.key_blocks(), INT_MAX, INT_MIN};
  for (int tile = 0; tile < shape.tiles(); ++tile) {
    std::ranges::shuffle(blocks, generator_);
    counts.push_back(
        static_cast<int>(generator_() % (std::min(list_length, shape.key_blocks()) + 1)));
    for (int i = 0; i < list_length; ++i) {
      lists.push_back(i < counts.back() ? blocks[i] : strays[generator_() % 4]);
    }
  }
}

void BlockSparseProblem::draw_valid() {
  valid.resize(static_cast<size_t>(shape.batch) * shape.key_blocks());
  for (int32_t& length : valid) {
    const auto kind = generator_() % 8;
    length = kind == 0  ? 0
             : kind < 3 ? shape.block
                        : static_cast<int>(generator_() % shape.block) + 1;
  }
}

int BlockSparseProblem::row_of(int batch, int head, int heads, int token, int tokens) const {
  return shape.order == HeadOrder::kHeadsFirst ? (batch * heads + head) * tokens + token
                                               : (batch * tokens + token) * heads + head;
}

std::vector<int> BlockSparseProblem::mask_of(int tile) const {
  const int batch = tile / shape.query_blocks() / shape.heads;
  const auto first = lists.begin() + int64_t{tile} * list_length;
  std::vector<int> mask(shape.keys);
  for (int key = 0; key < shape.keys; ++key) {
    const int block = key / shape.block;
    if (valid.empty() || key % shape.block < valid[batch * shape.key_blocks() + block]) {
      mask[key] = static_cast<int>(std::count(first, first + counts[tile], block));
    }
  }
  return mask;
}

void BlockSparseProblem::spoil_unseen() {
  const int tiles = shape.heads / shape.kv_heads * shape.query_blocks();  // of one KV head
  for (int group = 0; group < shape.batch * shape.kv_heads; ++group) {
    std::vector<int> seen(shape.keys);
    for (int i = 0; i < tiles; ++i) {
      std::ranges::transform(seen, mask_of(group * tiles + i), seen.begin(), std::plus());
    }
    for (int key = 0; key < shape.keys; ++key) {
      if (seen[key] > 0) continue;
      const int row =
          row_of(group / shape.kv_heads, group % shape.kv_heads, shape.kv_heads, key, shape.keys);
      std::fill_n(k[row], k.columns, NAN);
      std::fill_n(v[row], v.columns, NAN);
    }
  }
}

// A "sequence" is a batch's head here. The reference takes a value and its key as one row, whose
// value a query meets with zeros.
testing::AssertionResult BlockSparseProblem::matches(const BlockSparseResult& got, int step) const {
  const auto row_of_query = [&](BatchToken query) {
    return row_of(query.sequence / shape.heads, query.sequence % shape.heads, shape.heads,
                  query.position, shape.queries);
  };
  TokenResults results;
  for (int index = 0; index < q.rows; index += step) {
    const BatchToken query{index / shape.queries, index % shape.queries};
    results.emplace(query, got.out.slice_rows({row_of_query(query), row_of_query(query) + 1}));
  }
  const Matrix both = side_by_side(v, k);
  Comparison sums;
  const testing::AssertionResult outputs = match_attention(results, 1, [&](BatchToken query) {
    const int row = row_of_query(query);
    const int batch = query.sequence / shape.heads;
    const int kv_head = query.sequence % shape.heads / (shape.heads / shape.kv_heads);
    AttentionInputs inputs{Matrix(1, both.columns), {}, v.columns, scale, type};
    std::copy_n(q[row], q.columns, std::fill_n(inputs.q[0], v.columns, 0.0f));
    const std::vector<int> mask =
        mask_of(query.sequence * shape.query_blocks() + query.position / shape.block);
    for (int key = 0; key < shape.keys; ++key) {
      if (shape.causal && key > query.position + shape.keys - shape.queries) break;
      inputs.rows.insert(inputs.rows.end(), mask[key],
                         both[row_of(batch, kv_head, shape.kv_heads, key, shape.keys)]);
    }
    const float sum = got.log_sum_exp[row][0];
    const Estimate expected = inputs.rows.empty() ? Estimate{-INFINITY} : log_sum_exp_of(inputs);
    sum == expected.value ? sums.add(row, 0, 0, 0, 0)
                          : sums.add(row, 0, sum, expected.value, expected.error);
    return inputs;
  });
  if (!outputs) return outputs;
  return sums.result() << " in the log-sum-exp";
}

DeviceBlockSparse::DeviceBlockSparse(Backend& backend, const BlockSparseProblem& problem)
    : q_(backend, problem.q, problem.type),
      k_(backend, problem.k, problem.type),
      v_(backend, problem.v, problem.type),
      out_(backend, Matrix(problem.q.rows, problem.q.columns), problem.type),
      log_sum_exp_(backend, Matrix(problem.q.rows, 1), DType::kF32),
      lists_(backend, problem.lists.empty() ? std::vector{0} : problem.lists),
      counts_(backend, problem.counts),
      valid_(backend, problem.valid.empty() ? std::vector{0} : problem.valid),
      fault_(backend, {BlockSparseFault{0}}),
      scratch_(backend, std::vector<uint8_t>(problem.shape.scratch_bytes(), 0x5a)),
      op_{.shape = problem.shape,
          .q = q_.tensor(),
          .k = k_.tensor(),
          .v = v_.tensor(),
          .lists = problem.lists.empty() ? nullptr : lists_.data(),
          .counts = counts_.data(),
          .list_length = problem.list_length,
          .valid = problem.valid.empty() ? nullptr : valid_.data(),
          .scale = problem.scale,
          .out = out_.tensor(),
          .log_sum_exp = log_sum_exp_.tensor().row<float>(0),
          .fault = fault_.data(),
          .scratch = {reinterpret_cast<std::byte*>(scratch_.data()),
                      problem.shape.scratch_bytes()}} {}

}  // namespace lockstep
