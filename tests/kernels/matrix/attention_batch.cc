#include "tests/kernels/matrix/attention_batch.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

Range pages_of(Range positions) {
  return {positions.begin / kPageTokens, ceil_div(positions.end, kPageTokens)};
}

Range seen_by(const AttentionRun& run) {
  return {first_visible(static_cast<int>(run.positions.begin), run.context->shape.window),
          run.positions.end};
}

// The host's image of a cache, and each run's table. Page 0 and one other stay unused.
class PagedCache {
 public:
  PagedCache(const std::vector<AttentionRun>& runs, bool hide_unseen) {
    std::map<const AttentionContext*, size_t> shared;
    for (const AttentionRun& run : runs) {
      if (hide_unseen) {
        holding_of_run_.push_back(hold(run.context, seen_by(run)));
      } else {
        if (!shared.contains(run.context)) {
          shared[run.context] = hold(run.context, {0, run.context->keys.rows});
        }
        holding_of_run_.push_back(shared[run.context]);
      }
    }
    pages_.push_back(0);
    std::iota(pages_.begin(), pages_.end(), 1);
    std::shuffle(pages_.begin(), pages_.end(), std::mt19937(5));
  }

  // The table of run `index` for exactly the positions `seen`.
  std::span<const PageId> table(size_t index, Range seen) const {
    const Range pages = pages_of(seen);
    return std::span(pages_).subspan(holdings_[holding_of_run_[index]].origin + pages.begin,
                                     pages.size());
  }

  Matrix image(const AttentionShape& shape, Matrix AttentionContext::* half) const {
    Matrix cache(static_cast<int>(pages_.size() + 1) * shape.kv_heads * kPageTokens,
                 shape.head_dim);
    for (const Holding& holding : holdings_) {
      for (int64_t p = holding.positions.begin; p < holding.positions.end; ++p) {
        const int slot = pages_[holding.origin + p / kPageTokens] * kPageTokens + p % kPageTokens;
        for (int h = 0; h < shape.kv_heads; ++h) {
          std::copy_n((holding.context->*half)[p] + h * shape.head_dim, shape.head_dim,
                      cache[cache_row(slot, h, shape.kv_heads)]);
        }
      }
    }
    return cache;
  }

 private:
  struct Holding {
    const AttentionContext* context;
    Range positions;
    int64_t origin;  // position p is in pages_[origin + p / kPageTokens]
  };

  size_t hold(const AttentionContext* context, Range positions) {
    const Range pages = pages_of(positions);
    holdings_.push_back({context, positions, std::ssize(pages_) - pages.begin});
    pages_.resize(pages_.size() + pages.size());
    return holdings_.size() - 1;
  }

  std::vector<Holding> holdings_;
  std::vector<size_t> holding_of_run_;
  std::vector<PageId> pages_;
};

// Each run follows a row that the plan does not name.
std::vector<AttentionSequence> lay_out(const std::vector<AttentionRun>& runs,
                                       const PagedCache& cache) {
  std::vector<AttentionSequence> sequences;
  int token = 0;
  for (const AttentionRun& run : runs) {
    const Range seen = seen_by(run);
    sequences.push_back({.token = token + 1,
                         .tokens = static_cast<int>(run.positions.size()),
                         .position = static_cast<int>(run.positions.begin),
                         .first_page = static_cast<int>(pages_of(seen).begin),
                         .pages = cache.table(sequences.size(), seen)});
    token += 1 + sequences.back().tokens;
  }
  return sequences;
}

AttentionLaunch choose_launch(const AttentionLaunch& exact, const AttentionSetup& setup) {
  const auto count = [&](int items) {
    if (setup.launch == AttentionSetup::kOne) return std::min(items, 1);
    return setup.launch == AttentionSetup::kTooMany ? items + 5 : items;
  };
  return {count(exact.narrow), count(exact.wide), count(exact.merges)};
}

}  // namespace

// Scores get a standard deviation of 2, so that single keys matter even in a long context.
AttentionContext::AttentionContext(const AttentionShape& shape, DType type, int length,
                                   uint64_t seed)
    : shape(shape),
      type(type),
      q(random_matrix(length, shape.heads * shape.head_dim, type, 3 * seed, 6)),
      keys(random_matrix(length, shape.kv_heads * shape.head_dim, type, 3 * seed + 1)),
      values(random_matrix(length, shape.kv_heads * shape.head_dim, type, 3 * seed + 2)) {}

void AttentionContext::compare(int position, const float* got, Comparison& comparison) const {
  const int size = shape.head_dim;
  for (int h = 0; h < shape.heads; ++h) {
    const float* query = q[position] + h * size;
    const int column = h / shape.group() * size;
    std::vector<double> sum(size);
    std::vector<double> magnitude(size);
    double total = 0;
    for (int p = shape.window > 0 ? std::max(0, position + 1 - shape.window) : 0; p <= position;
         ++p) {
      double score = 0;
      for (int i = 0; i < size; ++i) score += static_cast<double>(query[i]) * keys[p][column + i];
      const double weight = std::exp(score / std::sqrt(size));
      total += weight;
      for (int i = 0; i < size; ++i) {
        sum[i] += weight * values[p][column + i];
        magnitude[i] += weight * std::abs(values[p][column + i]);
      }
    }
    // The weights may be rounded, in the sum and in the total, and then the result is.
    for (int i = 0; i < size; ++i) {
      const double slack =
          roundoff(type) * (magnitude[i] + 2 * std::abs(sum[i])) + 1e-5 * magnitude[i];
      comparison.add(position, h * size + i, got[h * size + i], sum[i] / total, slack / total);
    }
  }
}

std::vector<Matrix> run_attention(Backend& backend, const std::vector<AttentionRun>& runs,
                                  const AttentionSetup& setup) {
  const AttentionShape& shape = runs[0].context->shape;
  const DType type = backend.traits().activations;
  const PagedCache cache(runs, setup.hide_unseen);
  const std::vector<AttentionSequence> sequences = lay_out(runs, cache);
  const int slots = backend.traits().attention_partial_bytes > 0 ? setup.partial_slots : 0;
  const AttentionPlan plan = plan_attention(shape, sequences, slots);

  Matrix q(sequences.back().token + sequences.back().tokens, shape.heads * shape.head_dim);
  const DeviceMatrix out(backend, q, type, setup.hide_unseen ? kStrided : kDense);
  for (size_t i = 0; i < runs.size(); ++i) {
    const Matrix& all = runs[i].context->q;
    std::copy(all[runs[i].positions.begin], all[runs[i].positions.end], q[sequences[i].token]);
  }
  const Matrix key_image = cache.image(shape, &AttentionContext::keys);
  const Matrix value_image = cache.image(shape, &AttentionContext::values);
  const DeviceMatrix device_q(backend, q, type, kStrided);
  const DeviceMatrix keys(backend, key_image, type);
  const DeviceMatrix values(backend, value_image, type);
  const DeviceArray<int32_t> words(backend, plan.words);
  const DeviceArray<float> partials(
      backend, std::vector<float>(std::max<int64_t>(slots * partial_floats(shape), 1), NAN));
  backend.run(Attention{shape,
                        device_q.tensor(),
                        {keys.tensor(), values.tensor()},
                        words.data(),
                        choose_launch(plan.launch, setup),
                        partials.data(),
                        out.tensor()});

  const Matrix got = out.read();
  EXPECT_TRUE(same_bits(keys.read(), key_image) && same_bits(values.read(), value_image));
  std::vector<Matrix> outputs;
  bool gaps_kept = true;
  for (const AttentionSequence& s : sequences) {
    gaps_kept &= std::all_of(got[s.token - 1], got[s.token], [](float v) { return v != v; });
    outputs.push_back(got.slice_rows({s.token, s.token + s.tokens}));
  }
  EXPECT_TRUE(gaps_kept) << "a row that the plan does not name was written";
  return outputs;
}

}  // namespace lockstep
