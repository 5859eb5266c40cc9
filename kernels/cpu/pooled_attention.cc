#include <vector>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/pooled_parts.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

void find_rows(const PooledAttention& op, int token, std::vector<const float*>& rows) {
  const PooledShape& shape = op.shape;
  rows.clear();
  if (op.window_pages.slots[token] < 0) return;
  const int last = op.pages.positions[token];
  for (int position = first_visible(last, shape.window); position <= last; ++position) {
    rows.push_back(op.window.row<float>(op.window_pages.slot(token, position)));
  }
  if (shape.rate == 0) return;
  const int visible = pooled_rows_at(last, shape.rate);
  for_each_attended(op.selected, shape.index.selected, token, visible, [&](int row) {
    rows.push_back(op.pooled.row<float>(op.pages.pooled_slot(token, row, shape.rate)));
  });
}

void attend_heads(const PooledAttention& op, int token, int head, int heads) {
  const int width = op.shape.head_dim;
  thread_local std::vector<const float*> rows;
  find_rows(op, token, rows);
  const float* q = op.q.row<float>(token) + head * width;
  float* const out = op.out.row<float>(token) + head * width;
  const auto turn = [&](float* x, const TurnHeads& how) {
    for (int h = 0; h < heads; ++h) turn_head(how, token, x + h * width);
  };
  const bool turns = op.rotary.size() > 0;
  if (turns) {
    thread_local std::vector<float> turned;
    turned.assign(q, q + heads * width);
    turn(turned.data(),
         {.head_dim = width, .rotary = op.rotary, .normalize = true, .epsilon = op.epsilon});
    q = turned.data();
  }
  attend_rows({.rows = rows,
               .q = float_rows(q, heads, width, width),
               .scale = op.scale,
               .sinks = op.sinks + head,
               .out = float_rows(out, heads, width, width)});
  if (turns) turn(out, {.head_dim = width, .rotary = op.rotary, .backwards = true});
}

}  // namespace

void run(WorkSharer& work, const PooledAttention& op) {
  const int64_t cost =
      int64_t{op.shape.rows_at(op.pages.context - 1, op.selected)} * op.shape.head_dim;
  work.each_range(int64_t{op.out.rows} * op.shape.heads, cost, kLatentHeadGrain,
                  [&](Range queries) {
                    for_each_token(queries, op.shape.heads, [&](int token, int head, int heads) {
                      attend_heads(op, token, head, heads);
                    });
                  });
}

}  // namespace lockstep::cpu
