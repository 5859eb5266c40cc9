#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

void cache_latent(const CacheLatents& op, int row) {
  const CacheLatents::Latent& latent = op.latent;
  const int size = latent.x.columns - latent.rotary.size();
  const float* const x = latent.x.row<float>(row);
  float* const cached = latent.cache.row<float>(op.slots[row]);
  normalise(x, latent.norm, op.epsilon, size, cached);
  std::copy_n(x + size, latent.rotary.size(), cached + size);
  rotate(latent.rotary, row, cached + size);
}

void cache_index_key(const CacheLatents& op, int row) {
  const CacheLatents::IndexKey& key = op.index;
  const int size = key.x.columns;
  const float* const x = key.x.row<float>(row);
  float* const cached = key.cache.row<float>(op.slots[row]);
  const auto mean = static_cast<float>(std::accumulate(x, x + size, 0.0) / size);
  for (int i = 0; i < size; ++i) cached[i] = x[i] - mean;
  normalise(cached, key.norm, op.epsilon, size, cached);
  for (int i = 0; i < size; ++i) cached[i] += key.bias[i];
  rotate(key.rotary, row, cached);
}

}  // namespace

void rotate(const Rotary& rotary, int token, float* x) {
  rotate_to(rotary, rotary.positions[token], x);
}

void rotate_to(const Rotary& rotary, int position, float* x, bool backwards) {
  const int pairs = rotary.size() / 2;
  const float* const cosines = rotary.rotations.row<float>(position);
  const float* const sines = cosines + pairs;
  for (int i = 0; i < pairs; ++i) {
    const float a = x[rotary.first_of(i)];
    const float b = x[rotary.second_of(i)];
    const float sine = backwards ? -sines[i] : sines[i];
    x[rotary.first_of(i)] = a * cosines[i] - b * sine;
    x[rotary.second_of(i)] = b * cosines[i] + a * sine;
  }
}

void cache_latents_row(const CacheLatents& op, int row) {
  if (op.query.x) {
    float* const query = op.query.x.row<float>(row);
    normalise(query, op.query.norm, op.epsilon, op.query.x.columns, query);
  }
  if (op.slots[row] < 0) return;
  cache_latent(op, row);
  if (op.index.x) cache_index_key(op, row);
}

void rotate_heads_row(const RotateHeads& op, int row) {
  for (int start = 0; start < op.x.columns; start += op.head_dim) {
    rotate(op.rotary, row, op.x.row<float>(row) + start);
  }
}

}  // namespace lockstep::cpu
