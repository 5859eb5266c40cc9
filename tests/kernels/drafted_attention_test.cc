// A token and its drafts in one step give the bits of decoding them one by one.

#include "kernels/plan/drafted_attention.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {
namespace {

// Runs that cross a page, a key tile and a segment, start a sequence, and have no drafts.
constexpr Range kRuns[] = {{12, 20}, {120, 136}, {0, 3}, {700, 702}, {1019, 1027}, {300, 301}};
constexpr int kContext = 1027;
constexpr int kPadding = 3;  // rows, as a graph has
constexpr int kPartialSlots = 40;

// One layer's operands. Slots past a run's start hold numbers, as they do after rejected drafts.
class DraftedLayer {
 public:
  DraftedLayer(Backend& backend, const AttentionShape& shape, DType cache)
      : backend_(backend),
        shape_(shape),
        type_(backend.traits().activations),
        slots_(backend.traits().attention_partial_bytes > 0 ? kPartialSlots : 0),
        pages_(shuffled_pages()),
        sequences_(lay_out(pages_)),
        rows_(sequences_.back().token + sequences_.back().tokens + kPadding),
        qkv_(random(rows_, (shape.heads + 2 * shape.kv_heads) * shape.head_dim, type_, 1)),
        keys_(random(cache_rows(), shape.head_dim, cache, 2)),
        values_(random(cache_rows(), shape.head_dim, cache, 3)),
        rotations_(random(kContext, shape.head_dim, DType::kF32, 4)),
        out_(backend, Matrix(rows_, shape.heads * shape.head_dim), type_),
        partials_(backend, std::vector<float>(slots_ * partial_floats(shape) + 1, NAN)) {}

  void one_by_one() {
    for (const AttentionSequence& whole : sequences_) {
      for (int i = 0; i < whole.tokens; ++i) {
        const AttentionSequence one{whole.token + i, 1, whole.position + i, 0, whole.pages};
        run({&one, 1}, plan_attention(shape_, {&one, 1}, slots_));
      }
    }
  }

  void at_once(bool as_a_graph) {
    const std::span<const AttentionSequence> all = sequences_;
    AttentionPlan plan =
        plan_drafted_attention(shape_, all.last(1), all.first(all.size() - 1), slots_);
    if (as_a_graph) plan.launch = {.narrow = rows_ + slots_};
    run(all, plan);
  }

  std::vector<Matrix> results() const { return {out_.read(), keys_.read(), values_.read()}; }

 private:
  static std::vector<PageId> shuffled_pages() {
    std::vector<PageId> pages;
    for (const Range run : kRuns) pages.resize(pages.size() + ceil_div(run.end, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(5));
    return pages;
  }

  static std::vector<AttentionSequence> lay_out(std::span<const PageId> pages) {
    std::vector<AttentionSequence> sequences;
    for (int row = 0; const Range run : kRuns) {
      const size_t count = ceil_div(run.end, kPageTokens);
      sequences.push_back(
          {row, static_cast<int>(run.size()), static_cast<int>(run.begin), 0, pages.first(count)});
      row += sequences.back().tokens;
      pages = pages.subspan(count);
    }
    return sequences;
  }

  int cache_rows() const { return static_cast<int>(pages_.size()) * shape_.kv_heads * kPageTokens; }

  DeviceMatrix random(int rows, int columns, DType type, uint64_t seed) const {
    return {backend_, random_matrix(rows, columns, type, seed, 2), type};
  }

  void run(std::span<const AttentionSequence> sequences, const AttentionPlan& plan) {
    std::vector<int32_t> positions(rows_, 0), slots(rows_, -1);
    for (const AttentionSequence& s : sequences) {
      for (int i = 0; i < s.tokens; ++i) {
        const int p = positions[s.token + i] = s.position + i;
        slots[s.token + i] = s.pages[p / kPageTokens] * kPageTokens + p % kPageTokens;
      }
    }
    const DeviceArray<int32_t> device_positions(backend_, positions), device_slots(backend_, slots);
    const DeviceArray<int32_t> words(backend_, plan.words);
    const KvCache cache{keys_.tensor(), values_.tensor()};
    const RopeCache rope{.shape = shape_,
                         .qkv = qkv_.tensor(),
                         .rotations = rotations_.tensor(),
                         .positions = device_positions.data(),
                         .slots = device_slots.data(),
                         .cache = cache};
    const Attention attention{.shape = shape_,
                              .q = qkv_.tensor().slice_columns({0, out_.tensor().columns}),
                              .cache = cache,
                              .plan = words.data(),
                              .launch = plan.launch,
                              .partials = partials_.data(),
                              .out = out_.tensor()};
    backend_.run(RopeAttention{rope, attention});
    EXPECT_EQ(words.read(), plan.words);
  }

  Backend& backend_;
  AttentionShape shape_;
  DType type_;
  int slots_;
  std::vector<PageId> pages_;
  std::vector<AttentionSequence> sequences_;
  int rows_;
  DeviceMatrix qkv_, keys_, values_, rotations_, out_;
  DeviceArray<float> partials_;
};

class DraftedAttention : public OnEachDevice {};
LS_ON_EACH_DEVICE(DraftedAttention);

TEST_P(DraftedAttention, GivesTheOutputAndTheCacheOfDecodingOneByOne) {
  const DType plain = backend().traits().activations;
  const std::pair<AttentionShape, DType> cases[] = {{{8, 2, 128, 0}, plain},
                                                    {{9, 3, 64, 5}, plain},
                                                    {{20, 1, 32, 300}, plain},
                                                    {{2, 2, 64, 0}, DType::kE4M3}};
  for (const auto& [shape, cache] : cases) {
    SCOPED_TRACE(shape.heads);
    DraftedLayer reference(backend(), shape, cache);
    reference.one_by_one();
    const std::vector<Matrix> expected = reference.results();
    const Matrix& out = expected[0];
    EXPECT_TRUE(std::all_of(out[0], out[out.rows - kPadding], [](float v) { return v == v; }));
    for (const bool as_a_graph : {false, true}) {
      DraftedLayer layer(backend(), shape, cache);
      layer.at_once(as_a_graph);
      const std::vector<Matrix> got = layer.results();
      for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(same_bits(got[i], expected[i])) << i;
    }
  }
}

}  // namespace
}  // namespace lockstep
