#include "kernels/plan/attention_plan.h"

#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/range.h"
#include "kernels/plan/drafted_attention.h"
#include "kernels/plan/segments.h"

namespace lockstep {
namespace {

template <class T>
constexpr int kWords = sizeof(T) / sizeof(int32_t);

// Lists start on 16 bytes, so that a kernel reads an item in wide loads.
constexpr int kListAlignment = 4;

// About as many blocks as keep a large card's memory busy.
constexpr int kSpread = 384;

int count_segments(int begin, int end) {
  int count = 0;
  for (; begin < end; begin = segment_end(begin)) ++count;
  return count;
}

int tasks_per_token(const AttentionShape& shape) {
  return shape.kv_heads * ceil_div(shape.group(), kNarrowQueries);
}

struct PlannedRun {
  AttentionSequence sequence;
  bool one_by_one = false;  // each token gets items of its own
};

// How many keys an item should read, for no block to be left working alone.
int fair_share(const AttentionShape& shape, std::span<const PlannedRun> runs) {
  int64_t keys = 0;
  for (const auto& [sequence, one_by_one] : runs) {
    for (int i = 0; one_by_one && i < sequence.tokens; ++i) {
      const int position = sequence.position + i;
      keys += position + 1 - first_visible(position, shape.window);
    }
  }
  const int64_t share = keys * tasks_per_token(shape) / kSpread;
  return static_cast<int>(std::clamp<int64_t>(share, kKeyTile, INT32_MAX / 2));
}

class Planner {
 public:
  Planner(const AttentionShape& shape, int partial_slots, int share)
      : shape_(shape),
        partial_slots_(partial_slots),
        share_(share),
        words_(kWords<AttentionHeader>) {}

  void add(const AttentionSequence& sequence, bool one_by_one) {
    const int table = add_table(sequence, first_visible(sequence.position, shape_.window),
                                sequence.position + sequence.tokens);
    single_tokens_ &= sequence.tokens == 1;
    const int length = one_by_one ? 1 : sequence.tokens;
    for (int first = 0; first < sequence.tokens; first += length) {
      add_items(sequence.token + first, sequence.position + first, length, table);
    }
  }

  AttentionPlan finish() {
    AttentionHeader header{};
    header.tables = {kWords<AttentionHeader>, size() - kWords<AttentionHeader>};
    header.narrow = append(longest_first(narrow_));
    header.wide = append(longest_first(wide_));
    std::memcpy(words_.data(), &header, sizeof header);
    return {std::move(words_), {header.narrow.count, header.wide.count, single_tokens_}};
  }

 private:
  int size() const { return static_cast<int>(words_.size()); }

  int add_table(const AttentionSequence& sequence, int begin, int end) {
    const int first = begin / kPageTokens;
    const int skipped = first - sequence.first_page;
    const int count = ceil_div(end, kPageTokens) - first;
    LS_CHECK(skipped >= 0 && skipped + count <= std::ssize(sequence.pages));
    const int table = size() - first;
    const auto pages = sequence.pages.subspan(skipped, count);
    words_.insert(words_.end(), pages.begin(), pages.end());
    return table;
  }

  void add_items(int token, int position, int tokens, int table) {
    const int begin = first_visible(position, shape_.window);
    const int end = position + tokens;
    const AttentionItem run{.token = token,
                            .position = position,
                            .queries = tokens * shape_.group(),
                            .table = table,
                            .partial = -1};
    if (tokens == 1 && worth_spreading(begin, end)) {
      spread(run, begin, end);
    } else if (tokens == 1 || run.queries <= 2 * kNarrowQueries) {
      cut(run, begin, end, kNarrowQueries, narrow_);
    } else {
      cut(run, begin, end, kWideQueries, wide_);
    }
  }

  bool worth_spreading(int begin, int end) const {
    if (end - begin <= share_ + share_ / 2) return false;
    const int segments = count_segments(begin, end);
    return segments > 1 && partials_used_ + segments <= partial_slots_;
  }

  // Cuts a token's keys into runs of whole segments.
  void spread(AttentionItem run, int begin, int end) {
    run.first_partial = partials_used_;
    run.partials = count_segments(begin, end);
    run.tally = size();
    words_.resize(size() + tasks_per_token(shape_));
    for (int key = begin; key < end;) {
      const int first = key;
      run.partial = partials_used_;
      do {
        key = std::min(segment_end(key), end);
        ++partials_used_;
      } while (key < end && key - first < share_);
      cut(run, first, key, kNarrowQueries, narrow_);
    }
  }

  // Cuts a run into items of `width` queries, each reading only the keys that one of them can see.
  void cut(const AttentionItem& run, int begin, int end, int width,
           std::vector<AttentionItem>& items) const {
    for (int query = 0; query < run.queries; query += width) {
      AttentionItem& item = items.emplace_back(run);
      item.first_query = query;
      item.tally += query / width * shape_.kv_heads;
      item.queries = std::min(width, run.queries - query);
      const int first = run.position + query / shape_.group();
      const int last = run.position + (query + item.queries - 1) / shape_.group();
      item.key_begin = std::max(begin, first_visible(first, shape_.window));
      item.key_end = std::min(end, last + 1);
    }
  }

  // Blocks start in order, so this leaves the short items to fill the last wave.
  static const std::vector<AttentionItem>& longest_first(std::vector<AttentionItem>& items) {
    std::ranges::stable_sort(items, std::greater{}, [](const AttentionItem& item) {
      return item.key_end - item.key_begin;
    });
    return items;
  }

  template <class T>
  AttentionHeader::List append(const std::vector<T>& list) {
    const int offset = round_up(size(), kListAlignment);
    words_.resize(offset + list.size() * kWords<T>);
    if (!list.empty()) std::memcpy(&words_[offset], list.data(), list.size() * sizeof(T));
    return {offset, static_cast<int>(list.size())};
  }

  AttentionShape shape_;
  int partial_slots_;
  int share_;
  int partials_used_ = 0;
  bool single_tokens_ = true;
  std::vector<int32_t> words_;
  std::vector<AttentionItem> narrow_;
  std::vector<AttentionItem> wide_;
};

}  // namespace

AttentionPlan plan_attention(const AttentionShape& shape,
                             std::span<const AttentionSequence> sequences, int partial_slots) {
  return plan_drafted_attention(shape, sequences, {}, partial_slots);
}

AttentionPlan plan_drafted_attention(const AttentionShape& shape,
                                     std::span<const AttentionSequence> plain,
                                     std::span<const AttentionSequence> drafted,
                                     int partial_slots) {
  std::vector<PlannedRun> runs;
  runs.reserve(plain.size() + drafted.size());
  for (const AttentionSequence& sequence : plain) runs.push_back({sequence, sequence.tokens == 1});
  for (const AttentionSequence& sequence : drafted) runs.push_back({sequence, true});
  // The longest contexts gain most from being spread, so they get the slots first.
  std::ranges::stable_sort(runs, std::greater{},
                           [](const PlannedRun& run) { return run.sequence.position; });
  Planner planner(shape, partial_slots, fair_share(shape, runs));
  for (const auto& [sequence, one_by_one] : runs) {
    if (sequence.tokens > 0) planner.add(sequence, one_by_one);
  }
  return planner.finish();
}

int64_t max_plan_words(const AttentionShape& shape, int sequences, int tokens, int context,
                       int partial_slots) {
  const int64_t narrow =
      (int64_t{2} * sequences + partial_slots) * ceil_div(shape.group(), kNarrowQueries);
  const int64_t wide = sequences + int64_t{tokens} * shape.group() / kWideQueries;
  const int64_t tables = int64_t{sequences} * ceil_div(context, kPageTokens);
  return kWords<AttentionHeader> + tables + kListAlignment +
         (narrow + wide) * kWords<AttentionItem> + int64_t{sequences} * tasks_per_token(shape);
}

// A draft has its items, or if it is spread, its tallies and items that the partial slots bound.
int64_t max_draft_words(const AttentionShape& shape, int drafts) {
  const int items = ceil_div(shape.group(), kNarrowQueries);
  return int64_t{drafts} * (items * kWords<AttentionItem> + tasks_per_token(shape));
}

}  // namespace lockstep
