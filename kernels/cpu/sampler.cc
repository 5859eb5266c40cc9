#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "kernels/cpu/vector_kernels.h"
#include "kernels/sampling_rule.h"

namespace lockstep::cpu {
namespace {

struct Row {
  const float* logits;
  int size;
  float best;

  float operator[](TokenId id) const { return clean_logit(logits[id]); }
};

Row row_of(ConstTensor tensor, int index) {
  const float* const logits = tensor.row<float>(index);
  return {logits, tensor.columns, best_logit(logits, tensor.columns)};
}

struct Entry {
  uint64_t key;
  uint64_t mass;
};

constexpr auto ranks_higher = [](const Entry& a, const Entry& b) { return a.key > b.key; };

// The `count` best tokens above `bar`, in no order. They last until the thread's next call.
std::span<Entry> best_tokens(const Row& row, int count, float bar = -INFINITY) {
  thread_local std::vector<Entry> scratch;
  std::vector<Entry>& entries = scratch;
  entries.clear();
  const auto kept = static_cast<size_t>(count);
  // A later token that only equals the worst one kept has a higher id, and so ranks below it.
  const auto trim = [&] {
    std::nth_element(entries.begin(), entries.begin() + count - 1, entries.end(), ranks_higher);
    entries.resize(kept);
    bar = row[id_of_key(entries.back().key)];
  };
  for (TokenId id = 0; id < row.size; ++id) {
    if (!(row.logits[id] > bar)) continue;
    entries.push_back({rank_key(row[id], id), 0});
    if (entries.size() == 2 * kept) trim();
  }
  if (entries.size() > kept) trim();
  return entries;
}

// What top_p keeps of `entries`, found by halving: no more is ordered than the border needs.
std::span<Entry> nucleus(const Row& row, const Sampling& sampling, std::span<Entry> entries) {
  uint64_t total = 0;
  for (Entry& entry : entries) {
    entry.mass =
        token_mass(scaled_logit(row[id_of_key(entry.key)], row.best, sampling.temperature));
    total += entry.mass;
  }
  const uint64_t limit = mass_limit(total, sampling.top_p);
  // Entries before `low` are kept and weigh `before`. The best of [low, high) is kept as well.
  auto low = entries.begin();
  auto high = entries.end();
  uint64_t before = 0;
  while (high - low > 1) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high, ranks_higher);
    uint64_t before_middle = before;
    for (const Entry& entry : std::span(low, middle)) before_middle += entry.mass;
    if (before_middle < limit) {
      low = middle;
      before = before_middle;
    } else {
      high = middle;
    }
  }
  return {entries.begin(), high};
}

// Finds the token with the highest noisy logit among those entered.
class Race {
 public:
  Race(const Row& row, const Draw& draw)
      : row_(row),
        temperature_(draw.sampling.temperature),
        noise_(noise_key(draw.sampling, draw.position)) {}

  void enter(TokenId id) {
    const float scaled = scaled_logit(row_[id], row_.best, temperature_);
    if (scaled + most_noise(id) < lead_) return;
    const float score = scaled + gumbel(noise_, id);
    leader_ = std::max(leader_, rank_key(score, id));
    lead_ = std::max(lead_, score);
  }

  TokenId winner() const { return id_of_key(leader_); }

 private:
  // gumbel() is at most -log(u), and u is at least 2^-(zeros + 1). This bound spares nearly every
  // token its two logarithms.
  float most_noise(TokenId id) const {
    const int zeros = std::countl_zero(random_bits(noise_, static_cast<uint64_t>(id)));
    return 0.7f * static_cast<float>(zeros + 1);
  }

  Row row_;
  float temperature_;
  uint64_t noise_;
  uint64_t leader_ = 0;
  float lead_ = -INFINITY;
};

TokenId draw_token(const Row& row, const Draw& draw) {
  const Sampling& sampling = draw.sampling;
  if (row.best == -INFINITY) return 0;
  if (sampling.temperature == 0) {
    const auto is_best = [&](float logit) { return logit >= row.best; };
    return static_cast<TokenId>(std::find_if(row.logits, row.logits + row.size, is_best) -
                                row.logits);
  }
  Race race(row, draw);
  const float bar = std::nextafter(least_logit(row.best, sampling), -INFINITY);
  const int top_k = sampling.top_k > 0 ? std::min(sampling.top_k, row.size) : row.size;
  if (top_k == row.size && sampling.top_p >= 1) {
    for (TokenId id = 0; id < row.size; ++id) {
      if (row.logits[id] > bar) race.enter(id);
    }
  } else {
    std::span<Entry> kept = best_tokens(row, top_k, bar);
    if (sampling.top_p < 1) kept = nucleus(row, sampling, kept);
    for (const Entry& entry : kept) race.enter(id_of_key(entry.key));
  }
  return race.winner();
}

void score(const Row& row, TokenId token, int alternatives, DrawScores& scores) {
  const float log_sum = log_sum_exp(row.logits, row.size, row.best);
  scores.logprob = logprob_of(row[token], row.best, log_sum);
  if (alternatives == 0) return;
  const std::span<Entry> top = best_tokens(row, alternatives);
  std::ranges::sort(top, ranks_higher);
  for (int i = 0; i < alternatives; ++i) {
    const TokenId id = i < std::ssize(top) ? id_of_key(top[i].key) : -1;
    scores.top_ids[i] = id;
    scores.top_logprobs[i] = id < 0 ? kLowestLogprob : logprob_of(row[id], row.best, log_sum);
  }
}

}  // namespace

void sample_row(const Sample& op, int index) {
  const Row row = row_of(op.logits, index);
  const Draw& draw = op.draws[index];
  LS_CHECK(draw.forced < row.size && draw.logprobs <= kMaxLogprobs);
  op.ids[index] = draw.forced >= 0
                      ? draw.forced
                      : draw_token(op.adjusted ? row_of(op.adjusted, index) : row, draw);
  if (draw.logprobs >= 0) score(row, op.ids[index], draw.logprobs, op.scores[index]);
}

void nominate_row(const Nominate& op, int index) {
  const Row row = row_of(op.logits, index);
  const TokenId id = draw_token(row, {.sampling = {.temperature = 0}});
  op.out.row<float>(index)[0] = row[id];
  op.out.row<float>(index)[1] = static_cast<float>(op.first_id + id);
}

void elect_row(const Elect& op, int index) {
  op.ids[index] = elect(op.nominations.row<float>(index), op.nominations.columns / 2);
}

}  // namespace lockstep::cpu
