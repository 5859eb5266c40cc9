#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>  // before the headers that are compiled for each instruction set

#include "kernels/cpu/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int kKeysAtOnce = 4;  // divides a page, so the rows are adjacent

// The part of one tile that a query sees. Keys are numbered from the tile's start.
struct Tile {
  int begin = 0;
  int end = 0;
  int head_dim = 0;
  const float* keys[kTile / kPageTokens] = {};  // of each page that the item reads
  const float* values[kTile / kPageTokens] = {};

  const float* key(unsigned i) const { return keys[i / kPageTokens] + i % kPageTokens * head_dim; }
  const float* value(unsigned i) const {
    return values[i / kPageTokens] + i % kPageTokens * head_dim;
  }
};

// Fetches the next tile's pages a few lines at a time while this tile is worked on, since the
// processor cannot guess where they are.
class Lookahead {
 public:
  Lookahead(int page_bytes, int queries)
      : page_bytes_(page_bytes),
        step_bytes_(
            round_up(ceil_div(kPages * page_bytes, queries * kQuerySteps), kCacheLineBytes)) {}

  void add(const std::byte* page) { pages_[count_++] = page; }

  // To be called for every kKeysAtOnce keys of each query, and again for their values.
  HWY_INLINE void step() {
    if (page_ == count_) return;
    const int end = std::min(offset_ + step_bytes_, page_bytes_);
    for (int at = offset_; at < end; at += kCacheLineBytes) hwy::Prefetch(pages_[page_] + at);
    offset_ = end == page_bytes_ ? 0 : end;
    page_ += end == page_bytes_;
  }

 private:
  static constexpr int kPages = 2 * kTile / kPageTokens;
  static constexpr int kQuerySteps = 2 * kTile / kKeysAtOnce;

  const std::byte* pages_[kPages] = {};
  int page_bytes_;
  int step_bytes_;
  int count_ = 0;
  int page_ = 0;
  int offset_ = 0;
};

void score_keys(const float* query, const Tile& tile, Lookahead& ahead, float* scores) {
  for (int i = tile.begin; i < tile.end;) {
    const Rows<const float> keys{tile.key(i), tile.head_dim};
    if (i % kKeysAtOnce == 0 && i + kKeysAtOnce <= tile.end) {
      ahead.step();
      dot_tile<1, kKeysAtOnce>({query, 0}, keys, tile.head_dim, {scores + i, 0});
      i += kKeysAtOnce;
    } else {
      dot_tile<1, 1>({query, 0}, keys, tile.head_dim, {scores + i, 0});
      ++i;
    }
  }
}

// Updates kVectors vectors of `sum` from `column`. `left` is under kLanes only for a head's tail.
template <int kVectors>
HWY_INLINE void add_values(const Tile& tile, Lookahead& ahead, const float* weights, float shrink,
                           int column, int left, float* sum) {
  Vector sums[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    sums[v] = hn::Mul(load(sum + column + v * kLanes, left), splat(shrink));
  }
  for (int i = tile.begin; i < tile.end; ++i) {
    if (column == 0 && i % kKeysAtOnce == 0) ahead.step();
    const float* value = tile.value(i) + column;
    const Vector weight = splat(weights[i]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(weight, load(value + v * kLanes, left), sums[v]);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) store(sums[v], sum + column + v * kLanes, left);
}

void attend_tile(const float* query, const Tile& tile, Lookahead& ahead, OnlineSoftmax& softmax,
                 float* sum) {
  const int width = tile.head_dim;
  float scores[kTile];
  std::fill_n(scores, kTile, -INFINITY);
  score_keys(query, tile, ahead, scores);
  const float shrink = weigh(scores, 1 / std::sqrt(static_cast<float>(width)), softmax);
  int c = 0;
  for (; c + 8 * kLanes <= width; c += 8 * kLanes)
    add_values<8>(tile, ahead, scores, shrink, c, kLanes, sum);
  for (; c + 4 * kLanes <= width; c += 4 * kLanes)
    add_values<4>(tile, ahead, scores, shrink, c, kLanes, sum);
  for (; c < width; c += kLanes) add_values<1>(tile, ahead, scores, shrink, c, width - c, sum);
}

// The page that starts at `row`, as floats. An e4m3 page is widened into a place of the thread's,
// which holds it until the same `place` is asked for again.
const float* read_page(const Tensor& half, float scale, int64_t row, int place) {
  if (half.dtype != DType::kE4M3) return half.row<float>(row);
  static_assert(kPageTokens % kLanes == 0);
  thread_local std::vector<float> places[2 * kTile / kPageTokens];
  const int count = kPageTokens * half.columns;
  places[place].resize(count);
  float* const page = places[place].data();
  const std::byte* const codes = half.row<std::byte>(row);
  for (int i = 0; i < count; i += kLanes)
    store(hn::Mul(load_e4m3(codes + i), splat(scale)), page + i);
  return page;
}

// Calls visit(place in the tile, first row in the cache) for each page of the tile at `start` that
// the item reads.
template <class Visit>
void for_each_page(const Attention& op, const AttentionItem& item, int kv_head, int start,
                   const Visit& visit) {
  const int end = ceil_div(std::min(item.key_end, start + kTile), kPageTokens);
  for (int page = std::max(item.key_begin, start) / kPageTokens; page < end; ++page) {
    const int slot = op.plan[item.table + page] * kPageTokens;
    visit(page - start / kPageTokens, cache_row(slot, kv_head, op.shape.kv_heads));
  }
}

Tile find_pages(const Attention& op, const AttentionItem& item, int kv_head, int start) {
  Tile tile{.head_dim = op.shape.head_dim};
  for_each_page(op, item, kv_head, start, [&](int i, int64_t row) {
    tile.keys[i] = read_page(op.cache.keys, op.cache.key_scale, row, 2 * i);
    tile.values[i] = read_page(op.cache.values, op.cache.value_scale, row, 2 * i + 1);
  });
  return tile;
}

Lookahead look_ahead(const Attention& op, const AttentionItem& item, int kv_head, int start) {
  const int64_t row_bytes = op.cache.keys.row_bytes();
  Lookahead ahead(static_cast<int>(kPageTokens * row_bytes), item.queries);
  for_each_page(op, item, kv_head, start, [&](int, int64_t row) {
    ahead.add(op.cache.keys.data + row * row_bytes);
    ahead.add(op.cache.values.data + row * row_bytes);
  });
  return ahead;
}

struct Query {
  const float* q;
  float* out;
  int position;
  OnlineSoftmax softmax;
};

}  // namespace

void attend(const Attention& op, const AttentionItem& item, int kv_head) {
  LS_CHECK(item.partial < 0 && item.queries <= kWideQueries);
  const int group = op.shape.group();
  const int width = op.shape.head_dim;
  Query queries[kWideQueries];
  for (int i = 0; i < item.queries; ++i) {
    const int token = (item.first_query + i) / group;
    const int column = (kv_head * group + (item.first_query + i) % group) * width;
    queries[i] = {op.q.row<float>(item.token + token) + column,
                  op.out.row<float>(item.token + token) + column, item.position + token};
    std::fill_n(queries[i].out, width, 0.0f);
  }
  // Tiles are outermost so that all the queries use one while it is in the cache.
  for (int start = item.key_begin / kTile * kTile; start < item.key_end; start += kTile) {
    Tile tile = find_pages(op, item, kv_head, start);
    Lookahead ahead = look_ahead(op, item, kv_head, start + kTile);
    for (Query& query : std::span(queries, item.queries)) {
      tile.begin = std::max(first_visible(query.position, op.shape.window) - start, 0);
      tile.end = std::min(query.position + 1 - start, kTile);
      if (tile.begin < tile.end) attend_tile(query.q, tile, ahead, query.softmax, query.out);
    }
  }
  for (const Query& query : std::span(queries, item.queries)) {
    divide_by_total(query.softmax, width, query.out);
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(attend);

void attend(const Attention& op, const AttentionItem& item, int kv_head) {
  HWY_DYNAMIC_DISPATCH(attend)(op, item, kv_head);
}

}  // namespace lockstep::cpu
#endif
