#include "tests/kernels/matrix/key_block_problem.h"

#include <algorithm>
#include <random>

#include "tests/kernels/matrix/attended_rows.h"

namespace lockstep {
namespace {

Range held_heads(const KeyBlockSetup& setup, int heads) {
  return setup.heads.size() > 0 ? setup.heads : Range{0, heads};
}

Matrix whole_numbers(Matrix matrix) {
  for (float& value : matrix.values) value = std::round(value);
  return matrix;
}

// Each block's keys are the same numbers of many magnitudes, in an order of the block's own.
Matrix shuffled_keys(int length, const KeyBlockShape& shape, DType type, uint64_t seed) {
  std::vector<float> key = random_matrix(1, shape.index_dim, type, seed).values;
  for (int i = 0; i < shape.index_dim; ++i) key[i] = std::ldexp(key[i], -(i % 24));
  std::mt19937_64 generator(seed);
  Matrix keys(length, shape.index_dim);
  for (int position = 0; position < length; ++position) {
    if (position % shape.block == 0) std::ranges::shuffle(key, generator);
    std::ranges::copy(key, keys[position]);
  }
  return keys;
}

// Whether a score may come out as better than another. Equal ones go by their blocks.
bool may_beat(Estimate score, int block, Estimate other, int other_block) {
  const double most = score.value + score.error, least = other.value - other.error;
  return most > least || (most == least && block < other_block);
}

bool is_best_choice(std::span<const float> list, const std::vector<Estimate>& scores) {
  const int blocks = static_cast<int>(scores.size());
  const auto taken = list.first(std::min(list.size(), scores.size()));
  if (std::ranges::count(list, -1.0f) != std::ssize(list) - std::ssize(taken) ||
      std::ranges::adjacent_find(taken, std::greater_equal()) != taken.end() || taken.front() < 0 ||
      taken.back() >= static_cast<float>(blocks)) {
    return false;
  }
  for (int left = 0; left < blocks; ++left) {
    if (std::ranges::binary_search(taken, static_cast<float>(left))) continue;
    for (const float entry : taken) {
      const auto block = static_cast<int>(entry);
      if (!may_beat(scores[block], block, scores[left], left)) return false;
    }
  }
  return true;
}

// One half of a KV cache, from rows that have every KV head's value and key.
Matrix cache_half(const Matrix& rows, Range kv_heads, int head_dim, int half) {
  const auto count = static_cast<int>(kv_heads.size());
  Matrix cache(rows.rows * count, head_dim);
  for (int slot = 0; slot < rows.rows; ++slot) {
    for (int h = 0; h < count; ++h) {
      std::copy_n(rows[slot] + (2 * (kv_heads.begin + h) + half) * head_dim, head_dim,
                  cache[cache_row(slot, h, count)]);
    }
  }
  return cache;
}

}  // namespace

std::string name_of(const KeyBlockShape& shape) {
  return fmt::format("{} heads ({} KV) of {}, index of {}, {} blocks of {} with {} local",
                     shape.heads, shape.kv_heads, shape.head_dim, shape.index_dim, shape.selected,
                     shape.block, shape.local);
}

TokenResults of_heads(const TokenResults& known, int heads, Range held) {
  TokenResults part;
  for (const auto& [token, row] : known) {
    const int width = row.columns / heads;
    part.emplace(token, row.slice_columns({held.begin * width, held.end * width}));
  }
  return part;
}

BlockChoiceProblem::BlockChoiceProblem(const KeyBlockShape& shape, DType type,
                                       const std::vector<int>& lengths, IndexValues values)
    : shape(shape), type(type), values(values) {
  for (const int length : lengths) {
    Matrix rows = values == IndexValues::kEqualButForRounding
                      ? shuffled_keys(length, shape, type, keys.size())
                      : random_matrix(length, shape.index_dim, type, keys.size());
    keys.push_back(values == IndexValues::kWhole ? whole_numbers(rows) : std::move(rows));
  }
}

Matrix BlockChoiceProblem::query(BatchToken token) const {
  Matrix heads = random_matrix(shape.kv_heads, shape.index_dim, type, ~token.seed());
  for (int h = 0; h < heads.rows && values == IndexValues::kEqualButForRounding; ++h) {
    std::fill(heads[h] + 1, heads[h + 1], heads[h][0]);
  }
  return values == IndexValues::kWhole ? whole_numbers(heads) : heads;
}

TokenResults BlockChoiceProblem::run(Backend& backend, const TokenRuns& runs,
                                     const KeyBlockSetup& setup) const {
  const Range heads = held_heads(setup, shape.kv_heads);
  KeyBlockShape held = shape;
  held.kv_heads = static_cast<int>(heads.size());
  held.heads = shape.heads / shape.kv_heads * held.kv_heads;
  must(backend.supports_key_blocks(held));
  const PagedBatch batch(backend, keys, runs, setup.pages);
  const auto held_query = [&](BatchToken token) { return query(token).slice_rows(heads); };
  const DeviceMatrix q(backend, batch.stack(held.kv_heads * shape.index_dim, held_query), type,
                       kStrided);
  Matrix got(batch.size(), held.kv_heads * shape.selected);
  const DeviceArray<int32_t> out(backend, std::vector<int32_t>(got.values.size(), -7));
  backend.run(ChooseKeyBlocks{held, q.tensor(), batch.cache().tensor(), batch.pages(), out.data(),
                              spoiled_scratch(backend, setup.scratch_bytes)});
  std::ranges::transform(out.read(), got.values.begin(),
                         [](int32_t i) { return static_cast<float>(i); });
  for (int t = 0; t < batch.size(); ++t) {
    if (batch.tokens()[t].is_padding())
      std::fill(got[t], got[t + 1], 0.0f);  // it may hold anything
  }
  return results_of(batch, got);
}

std::vector<Estimate> BlockChoiceProblem::scores(BatchToken token, const float* head) const {
  std::vector<Estimate> best(token.position / shape.block + 1, {-INFINITY, 0});
  for (int position = 0; position <= token.position; ++position) {
    const Estimate product = dot_product(head, keys[token.sequence][position], shape.index_dim);
    Estimate& score = best[position / shape.block];
    score.value = std::max(score.value, product.value);
    if (values != IndexValues::kWhole) score.error = std::max(score.error, product.error);
  }
  std::fill_n(best.rbegin(), std::min<size_t>(shape.local, best.size()), Estimate{INFINITY, 0});
  return best;
}

testing::AssertionResult BlockChoiceProblem::matches(const TokenResults& results, int step) const {
  if (results.empty()) return testing::AssertionFailure() << "there are no tokens";
  for (int index = 0; const auto& [token, got] : results) {
    if (index++ % step != 0) continue;
    const Matrix q = query(token);
    for (int h = 0; h < shape.kv_heads; ++h) {
      const std::span list(got[0] + h * shape.selected, shape.selected);
      if (is_best_choice(list, scores(token, q[h]))) continue;
      return testing::AssertionFailure()
             << "head " << h << " at position " << token.position << " of sequence "
             << token.sequence << " has "
             << testing::PrintToString(std::vector(list.begin(), list.end()));
    }
  }
  return testing::AssertionSuccess();
}

KeyBlockProblem::KeyBlockProblem(const KeyBlockShape& shape, DType type,
                                 const std::vector<int>& lengths)
    : shape(shape), type(type) {
  for (const int length : lengths) {
    sequences.push_back(
        random_matrix(length, 2 * shape.kv_heads * shape.head_dim, type, sequences.size()));
  }
  list = [shape](BatchToken token, int kv_head) {
    const int own = token.position / shape.block;
    std::vector<int32_t> chosen =
        random_list(shape.selected - 1, own, token.seed() * shape.kv_heads + kv_head);
    chosen.push_back(own);
    return chosen;
  };
}

// A sum of n products of numbers in ±1 has a deviation of sqrt(n) / 3.
Matrix KeyBlockProblem::query(BatchToken token) const {
  return random_matrix(shape.heads, shape.head_dim, type, ~token.seed(), 6);
}

TokenResults KeyBlockProblem::run(Backend& backend, const TokenRuns& runs,
                                  const KeyBlockSetup& setup) const {
  const int group = shape.heads / shape.kv_heads;
  const Range heads = held_heads(setup, shape.heads);
  const Range kv_heads{heads.begin / group, ceil_div(heads.end, group)};
  KeyBlockShape held = shape;
  held.heads = static_cast<int>(heads.size());
  held.kv_heads = static_cast<int>(kv_heads.size());
  must(backend.supports_key_blocks(held));
  const PagedBatch batch(backend, sequences, runs, setup.pages);
  std::vector<int32_t> lists;
  for (const BatchToken token : batch.tokens()) {
    for (auto h = static_cast<int>(kv_heads.begin); h < kv_heads.end; ++h) {
      // A padding token's lists are whatever an earlier step left.
      std::vector<int32_t> entries = token.is_padding() ? std::vector{0, 1 << 20} : list(token, h);
      entries.resize(shape.selected, -1);
      lists.insert(lists.end(), entries.begin(), entries.end());
    }
  }
  const int width = held.heads * shape.head_dim;
  const Matrix rows = batch.cache().read();
  const DeviceMatrix keys(backend, cache_half(rows, kv_heads, shape.head_dim, 1), type);
  const DeviceMatrix values(backend, cache_half(rows, kv_heads, shape.head_dim, 0), type);
  const DeviceArray<int32_t> listed(backend, lists);
  const auto held_query = [&](BatchToken token) { return query(token).slice_rows(heads); };
  const DeviceMatrix q(backend, batch.stack(width, held_query), type, kStrided);
  const DeviceMatrix out(backend, Matrix(batch.size(), width), type, kStrided);
  backend.run(KeyBlockAttention{.shape = held,
                                .q = q.tensor(),
                                .cache = {keys.tensor(), values.tensor()},
                                .pages = batch.pages(),
                                .lists = listed.data(),
                                .scratch = spoiled_scratch(backend, setup.scratch_bytes),
                                .out = out.tensor()});
  return results_of(batch, out.read());
}

// The reference takes a value and its key as one row, whose value a query meets with zeros.
testing::AssertionResult KeyBlockProblem::matches(const TokenResults& results, int step) const {
  const int width = shape.head_dim;
  const int group = shape.heads / shape.kv_heads;
  Matrix zeros(group, width);
  std::ranges::fill(zeros.values, 0.0f);
  for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
    const Range heads{int64_t{kv_head} * group, int64_t{kv_head + 1} * group};
    const auto inputs_of = [&](BatchToken token) {
      std::vector<bool> listed(token.position / shape.block + 1);
      for (const int32_t block : list(token, kv_head)) {
        if (block < 0 || block >= std::ssize(listed)) break;
        listed[block] = true;
      }
      AttentionInputs inputs{side_by_side(zeros, query(token).slice_rows(heads)),
                             {},
                             width,
                             1 / std::sqrt(width),
                             type};
      for (int position = 0; position <= token.position; ++position) {
        if (!listed[position / shape.block]) continue;
        inputs.rows.push_back(sequences[token.sequence][position] + 2 * kv_head * width);
      }
      return inputs;
    };
    testing::AssertionResult result =
        match_attention(of_heads(results, shape.heads, heads), step, inputs_of);
    if (!result) return result << ", for KV head " << kv_head;
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
