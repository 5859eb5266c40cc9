#include "kernels/cpu/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "kernels/routing_rule.h"

namespace lockstep::cpu {
namespace {

void score(Scoring scoring, std::span<const float> logits, float* scores) {
  if (scoring == Scoring::kSigmoid) {
    std::ranges::transform(logits, scores, [](float logit) { return 1 / (1 + std::exp(-logit)); });
    return;
  }
  if (scoring == Scoring::kSqrtSoftplus) {
    std::ranges::transform(logits, scores, [](float logit) {
      return std::sqrt(logit > kLinearSoftplus ? logit : std::log1p(std::exp(logit)));
    });
    return;
  }
  float best = -INFINITY;
  for (const float logit : logits) best = std::max(best, logit);
  float sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    scores[i] = std::exp(logits[i] - best);
    sum += scores[i];
  }
  for (size_t i = 0; i < logits.size(); ++i) scores[i] /= sum;
}

// The index of the first highest merit_key(), which is then out of the running.
int take_best(std::span<uint32_t> keys) {
  const auto best = std::ranges::max_element(keys);
  *best = 0;
  return static_cast<int>(best - keys.begin());
}

float sum_of_two_best(std::span<const float> merits) {
  float first = -INFINITY;
  float second = -INFINITY;
  for (const float merit : merits) {
    if (merit > first) {
      second = first;
      first = merit;
    } else if (merit > second) {
      second = merit;
    }
  }
  return first + second;
}

void drop_worst_groups(const RoutingRule& rule, const float* merits, uint32_t* keys) {
  const size_t size = rule.experts / rule.groups;
  std::array<uint32_t, kMaxExpertGroups> storage;
  const std::span groups = std::span(storage).first(rule.groups);
  for (size_t g = 0; g < groups.size(); ++g) {
    groups[g] = merit_key(sum_of_two_best({merits + g * size, size}));
  }
  for (int i = 0; i < rule.chosen_groups; ++i) take_best(groups);
  for (size_t g = 0; g < groups.size(); ++g) {
    if (groups[g] != 0) std::fill_n(keys + g * size, size, 0);
  }
}

void choose_best(const ChooseExperts& op, std::span<const float> logits, const float* scores,
                 std::span<ExpertChoice> out) {
  const RoutingRule& rule = op.rule;
  const bool by_logit = ranks_by_logit(rule, op.bias != nullptr);
  float merits[kMaxExperts];
  uint32_t keys[kMaxExperts];
  for (int e = 0; e < rule.experts; ++e) {
    merits[e] = by_logit ? logits[e] : scores[e] + (op.bias ? op.bias[e] : 0);
    keys[e] = merit_key(merits[e]);
  }
  if (rule.groups > 1) drop_worst_groups(rule, merits, keys);
  for (ExpertChoice& choice : out) choice.expert = take_best({keys, logits.size()});
}

// Calls visit(its expert counted from the first that is held, its index) for each held choice.
template <class Visit>
void each_held_choice(const ExpertBatch& batch, const Visit& visit) {
  for (int index = 0; index < batch.choices.count(); ++index) {
    const int expert = batch.choices.at(index).expert;
    if (expert >= batch.held.begin && expert < batch.held.end) {
      visit(expert - batch.held.begin, index);
    }
  }
}

}  // namespace

void choose_row(const ChooseExperts& op, int row) {
  const RoutingRule& rule = op.rule;
  const std::span out(op.out.of(row), rule.chosen);
  if (op.slots && op.slots[row] < 0) {
    std::ranges::fill(out, ExpertChoice{});
    return;
  }
  const std::span logits(op.logits.row<float>(row), rule.experts);
  float scores[kMaxExperts];
  score(rule.scoring, logits, scores);

  if (op.table.experts) {
    for (int i = 0; i < rule.chosen; ++i) {
      out[i].expert = listed_expert(rule, op.table.expert(row, rule.chosen, i));
    }
  } else {
    choose_best(op, logits, scores, out);
  }

  float sum = 0;
  for (const ExpertChoice& choice : out) sum += scores[choice.expert];
  for (ExpertChoice& choice : out) choice.weight = routing_weight(rule, scores[choice.expert], sum);
}

void group_choices(const GroupChoices& op) {
  const ExpertBatch& batch = op.batch;
  const ExpertOrder order = order_of(batch);
  int32_t counts[kMaxExperts] = {};
  each_held_choice(batch, [&](int64_t expert, int) { ++counts[expert]; });

  int32_t next_row[kMaxExperts];
  int rows = 0;
  int tiles = 0;
  for (int expert = 0; expert < batch.held.size(); ++expert) {
    const int count = counts[expert];
    for (int done = 0; done < count; done += kExpertTileRows) {
      order.tiles()[tiles++] = {expert, rows + done, std::min(kExpertTileRows, count - done)};
    }
    next_row[expert] = rows;
    rows += count;
    if (op.loads && count > 0) {
      op.loads[expert].tokens += count;
      ++op.loads[expert].reads;
    }
  }
  order.tile_count() = tiles;
  order.row_count() = rows;

  int32_t* const choices = order.choice_of_row();
  each_held_choice(batch, [&](int64_t expert, int index) { choices[next_row[expert]++] = index; });
  for (ExpertTile& tile : std::span(order.tiles(), tiles)) {
    tile.first_choice = choices[tile.first_row];
  }
}

}  // namespace lockstep::cpu
