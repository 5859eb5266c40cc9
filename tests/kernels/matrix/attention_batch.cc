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
  return {count(exact.narrow), count(exact.wide), exact.single_tokens};
}

// The operands of a batch, in a backend's memory.
class DeviceBatch {
 public:
  DeviceBatch(Backend& backend, const std::vector<AttentionRun>& runs, const AttentionSetup& setup)
      : context_(*runs[0].context),
        setup_(setup),
        cache_(runs, setup.hide_unseen),
        sequences_(lay_out(runs, cache_)),
        slots_(backend.traits().attention_partial_bytes > 0 ? setup.partial_slots : 0),
        plan_(plan_attention(context_.shape, sequences_, slots_)),
        key_image_(cache_.image(context_.shape, &AttentionContext::keys)),
        value_image_(cache_.image(context_.shape, &AttentionContext::values)),
        keys_(backend, key_image_, context_.cache_type),
        values_(backend, value_image_, context_.cache_type),
        out_(backend, Matrix(rows(), context_.q.columns), context_.type,
             setup.hide_unseen ? kStrided : kDense),
        words_(backend, plan_.words),
        partials_(backend, std::vector<float>(slots_ * partial_floats(context_.shape) + 1, NAN)) {}

  const std::vector<AttentionSequence>& sequences() const { return sequences_; }
  int rows() const { return sequences_.back().token + sequences_.back().tokens; }

  Attention op(ConstTensor q) const {
    return {context_.shape,
            q,
            {keys_.tensor(), values_.tensor(), context_.key_scale, context_.value_scale},
            words_.data(),
            choose_launch(plan_.launch, setup_),
            partials_.data(),
            out_.tensor()};
  }

  Matrix out() const { return out_.read(); }
  Matrix keys() const { return keys_.read(); }
  Matrix values() const { return values_.read(); }

  bool inputs_kept() const {
    return same_bits(keys(), key_image_) && same_bits(values(), value_image_) &&
           words_.read() == plan_.words;
  }

 private:
  const AttentionContext& context_;
  AttentionSetup setup_;
  PagedCache cache_;
  std::vector<AttentionSequence> sequences_;
  int slots_;
  AttentionPlan plan_;
  Matrix key_image_, value_image_;
  DeviceMatrix keys_, values_, out_;
  DeviceArray<int32_t> words_;
  DeviceArray<float> partials_;
};

}  // namespace

// Scores get a standard deviation of 2, so that single keys matter even in a long context. Keys and
// values stand for numbers up to 1, and e4m3 values fill that type's range.
AttentionContext::AttentionContext(const AttentionShape& shape, DType type, int length,
                                   uint64_t seed, bool e4m3)
    : shape(shape),
      type(type),
      cache_type(e4m3 ? DType::kE4M3 : type),
      key_scale(e4m3 ? 1 / 3.0f : 1),
      value_scale(e4m3 ? 1 / kLargestE4M3 : 1),
      q(random_matrix(length, shape.heads * shape.head_dim, type, 3 * seed, 6)),
      keys(random_matrix(length, shape.kv_heads * shape.head_dim, cache_type, 3 * seed + 1,
                         1 / key_scale)),
      values(random_matrix(length, shape.kv_heads * shape.head_dim, cache_type, 3 * seed + 2,
                           1 / value_scale)) {}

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
      const double weight = std::exp(score * key_scale / std::sqrt(size));
      total += weight;
      for (int i = 0; i < size; ++i) {
        sum[i] += weight * value_scale * values[p][column + i];
        magnitude[i] += weight * value_scale * std::abs(values[p][column + i]);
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
  const DeviceBatch batch(backend, runs, setup);
  const std::vector<AttentionSequence>& sequences = batch.sequences();
  Matrix q(batch.rows(), runs[0].context->q.columns);
  for (size_t i = 0; i < runs.size(); ++i) {
    const Matrix& all = runs[i].context->q;
    std::copy(all[runs[i].positions.begin], all[runs[i].positions.end], q[sequences[i].token]);
  }
  const DeviceMatrix device_q(backend, q, backend.traits().activations, kStrided);
  backend.run(batch.op(device_q.tensor()));

  const Matrix got = batch.out();
  EXPECT_TRUE(batch.inputs_kept());
  std::vector<Matrix> outputs;
  bool gaps_kept = true;
  for (const AttentionSequence& s : sequences) {
    gaps_kept &= std::all_of(got[s.token - 1], got[s.token], [](float v) { return v != v; });
    outputs.push_back(got.slice_rows({s.token, s.token + s.tokens}));
  }
  EXPECT_TRUE(gaps_kept) << "a row that the plan does not name was written";
  return outputs;
}

std::vector<Matrix> run_rope_attention(Backend& backend, const std::vector<AttentionRun>& runs,
                                       const AttentionSetup& setup, bool norms, bool fused,
                                       int unturned) {
  const AttentionContext& context = *runs[0].context;
  const AttentionShape& shape = context.shape;
  const DeviceBatch batch(backend, runs, setup);
  std::vector<int32_t> positions(batch.rows(), 0), slots(batch.rows(), -1);
  for (const AttentionSequence& s : batch.sequences()) {
    for (int t = 0; t < s.tokens; ++t) {
      const int p = s.position + t;
      positions[s.token + t] = p;
      slots[s.token + t] = s.pages[p / kPageTokens - s.first_page] * kPageTokens + p % kPageTokens;
    }
  }
  const int width = (shape.heads + 2 * shape.kv_heads) * shape.head_dim;
  const auto floats = [&](int rows, uint64_t seed) {
    return random_matrix(rows, shape.head_dim, DType::kF32, seed);
  };
  const DeviceMatrix qkv(backend, random_matrix(batch.rows(), width, context.type, 7), context.type,
                         kStrided);
  const DeviceMatrix rotations(
      backend, floats(context.q.rows, 8).slice_columns({0, shape.head_dim - unturned}),
      DType::kF32);
  const DeviceArray<float> weights(backend, floats(2, 9).values);
  const DeviceArray<int32_t> device_positions(backend, positions), device_slots(backend, slots);
  const Attention attention = batch.op(qkv.tensor().slice_columns({0, context.q.columns}));
  const RopeCache rope{.shape = shape,
                       .qkv = qkv.tensor(),
                       .query_norm = norms ? weights.data() : nullptr,
                       .key_norm = norms ? weights.data() + shape.head_dim : nullptr,
                       .epsilon = 1e-2f,
                       .rotations = rotations.tensor(),
                       .positions = device_positions.data(),
                       .slots = device_slots.data(),
                       .cache = attention.cache};
  if (fused) {
    backend.run(RopeAttention{rope, attention});
  } else {
    backend.run(rope);
    backend.run(attention);
  }
  return {batch.out(), batch.keys(), batch.values()};
}

}  // namespace lockstep
