#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/pooled_parts.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

void cache_token(const CacheWindow& op, int token) {
  if (op.query.x) {
    float* const query = op.query.x.row<float>(token);
    normalise(query, op.query.norm, op.epsilon, op.query.x.columns, query);
  }
  if (const CacheWindow::Row& row = op.row; row.slots[token] >= 0) {
    float* const cached = row.cache.row<float>(row.slots[token]);
    normalise(row.x.row<float>(token), row.norm, op.epsilon, row.x.columns, cached);
    rotate(row.rotary, token, cached + row.x.columns - row.rotary.size());
  }
  if (const CacheWindow::PoolInputs& inputs = op.inputs; inputs.x && inputs.slots[token] >= 0) {
    std::copy_n(inputs.x.row<float>(token), inputs.x.columns,
                inputs.cache.row<float>(inputs.slots[token]));
  }
}

// Calls use(column, value, biased gate) for what each token gives to `row`, the oldest first.
template <class Use>
void for_each_input(const PoolRows& op, const PoolRows::Pool& pool, int token, int row,
                    const Use& use) {
  const int width = pool.cache.columns, own = row * op.rate;
  const int first = op.overlap && row > 0 ? own - op.rate : own;
  for (int position = first; position < own + op.rate; ++position) {
    const int half = op.overlap && position >= own ? width : 0;
    const int64_t slot = op.inputs.slot(token, position);
    const float* const values = pool.values.row<float>(slot) + half;
    const float* const gates = pool.gates.row<float>(slot) + half;
    const float* const biases = pool.position_bias + position % op.rate * pool.gates.columns + half;
    for (int c = 0; c < width; ++c) use(c, values[c], gates[c] + biases[c]);
  }
}

void pool_row(const PoolRows& op, const PoolRows::Pool& pool, int token, int row) {
  const int width = pool.cache.columns;
  thread_local std::vector<float> highest, totals;
  highest.assign(width, -INFINITY);
  totals.assign(width, 0);
  for_each_input(op, pool, token, row,
                 [&](int c, float, float gate) { highest[c] = std::max(highest[c], gate); });
  float* const out = pool.cache.row<float>(op.pages.pooled_slot(token, row, op.rate));
  std::fill_n(out, width, 0.0f);
  for_each_input(op, pool, token, row, [&](int c, float value, float gate) {
    const float weight = std::exp(gate - highest[c]);
    totals[c] += weight;
    out[c] += weight * value;
  });
  for (int c = 0; c < width; ++c) out[c] /= totals[c];
  normalise(out, pool.norm, op.epsilon, width, out);
  rotate_to(op.rotary, row * op.rate, out + width - op.rotary.size());
}

void pool_token(const PoolRows& op, int token) {
  const int position = op.pages.positions[token];
  if (op.pages.is_padding(token) || (position + 1) % op.rate != 0) return;
  for (const PoolRows::Pool& pool : op.pools) {
    if (pool.cache) pool_row(op, pool, token, position / op.rate);
  }
}

void turn_token(const TurnHeads& op, int token) {
  for (int start = 0; start < op.x.columns; start += op.head_dim) {
    turn_head(op, token, op.x.row<float>(token) + start);
  }
}

}  // namespace

void turn_head(const TurnHeads& op, int token, float* head) {
  thread_local std::vector<float> ones;
  ones.resize(op.head_dim, 1);
  if (op.normalize) normalise(head, ones.data(), op.epsilon, op.head_dim, head);
  rotate_to(op.rotary, op.rotary.positions[token], head + op.head_dim - op.rotary.size(),
            op.backwards);
}

void run(WorkSharer& work, const CacheWindow& op) { work.each_row(op, op.row.x, cache_token); }

void run(WorkSharer& work, const PoolRows& op) {
  constexpr int kExponentialCost = 16;
  work.each_range(op.tokens, kExponentialCost * op.pools[0].gates.columns, 1, [&](Range tokens) {
    for (int64_t t = tokens.begin; t < tokens.end; ++t) pool_token(op, static_cast<int>(t));
  });
}

void run(WorkSharer& work, const TurnHeads& op) { work.each_row(op, op.x, turn_token); }

}  // namespace lockstep::cpu
