#include "tests/kernels/matrix/paged_batch.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/kernels/matrix/parallel.h"

namespace lockstep {

TokenRuns cut_and_reversed(const TokenRuns& runs, int count) {
  TokenRuns pieces;
  for (const TokenRun& run : runs) {
    for (int i = 0; i < run.count && run.sequence != kNoSequence; i += count) {
      pieces.push_back({run.sequence, run.first + i, std::min(count, run.count - i)});
    }
  }
  std::ranges::reverse(pieces);
  return pieces;
}

PagedBatch::Layout::Layout(std::span<const Matrix> sequences, const TokenRuns& runs,
                           const PagesSetup& setup)
    : context(setup.context), longest_run(setup.longest_run) {
  // The rows of a sequence that a page has, if they are in `kept`.
  struct HeldPage {
    const Matrix& sequence;
    int first_position;
    Range kept;  // positions
  };
  // Pages are numbered in the order of `held` at first, and are shuffled at the end.
  std::vector<HeldPage> held;
  std::map<int, int> first_pages;
  const int rate = setup.rate;
  for (const TokenRun& run : runs) {
    const int end = run.first + run.count;
    const int oldest = first_visible(run.first, setup.window);
    const int dropped = oldest / kPageTokens;
    context = std::max(context, end);
    if (setup.longest_run == 0) longest_run = std::max(longest_run, run.count);
    for (int position = run.first; position < end; ++position) {
      tokens.push_back({run.sequence, position});
      positions.push_back(position);
      tables.push_back(run.sequence == kNoSequence ? -1 : static_cast<int>(pages.size()) - dropped);
    }
    if (run.sequence == kNoSequence) continue;
    const Matrix& sequence = sequences[run.sequence];
    LS_CHECK(end / rate <= sequence.rows);
    if (!setup.shared || !first_pages.contains(run.sequence)) {
      const Range kept =
          setup.shared ? Range{0, (sequence.rows + 1) * rate - 1} : Range{oldest, end};
      const auto first_page = static_cast<int>(kept.begin / kPageTokens);
      first_pages[run.sequence] = static_cast<int>(held.size()) - first_page;
      for (int p = first_page * kPageTokens; p < kept.end; p += kPageTokens) {
        held.push_back({sequence, p, kept});
      }
    }
    for (int i = dropped; i < ceil_div(end, kPageTokens); ++i) {
      pages.push_back(first_pages[run.sequence] + i);
    }
  }
  // Page 0 stays NaN, since a kernel may well point the rows that it has no use for at it.
  std::vector<PageId> places(held.size() + 2);
  std::iota(places.begin(), places.end(), 1);
  std::shuffle(places.begin(), places.end(), std::mt19937(tokens.size()));
  const int each = ceil_div(kPageTokens, rate);
  rows = Matrix(static_cast<int>(places.size() + 1) * each, sequences[0].columns);
  for (size_t i = 0; i < held.size(); ++i) {
    const auto& [sequence, first, kept] = held[i];
    for (int p = first; p < std::min<int64_t>(first + kPageTokens, kept.end); ++p) {
      if (p < kept.begin || p % rate != rate - 1) continue;
      std::copy_n(sequence[p / rate], rows.columns, rows[places[i] * each + (p - first) / rate]);
    }
  }
  for (PageId& page : pages) page = places[page];
  if (pages.empty()) pages.push_back(0);
}

PagedBatch::PagedBatch(Backend& backend, std::span<const Matrix> sequences, const TokenRuns& runs,
                       const PagesSetup& setup)
    : layout_(sequences, runs, setup),
      cache_(backend, layout_.rows, backend.traits().activations),
      positions_(backend, layout_.positions),
      tables_(backend, layout_.tables),
      pages_(backend, layout_.pages) {}

TokenPages PagedBatch::pages() const {
  return {positions_.data(), tables_.data(), pages_.data(), layout_.context, layout_.longest_run};
}

std::vector<int32_t> PagedBatch::slots() const {
  const TokenPages host{layout_.positions.data(), layout_.tables.data(), layout_.pages.data()};
  std::vector<int32_t> slots(size(), -1);
  for (int t = 0; t < size(); ++t) {
    if (tokens()[t].is_padding()) continue;
    slots[t] = static_cast<int32_t>(host.slot(t, host.positions[t]));
  }
  return slots;
}

Matrix PagedBatch::stack(int columns, const std::function<Matrix(BatchToken)>& make) const {
  Matrix all(size(), columns);
  in_parallel(size(), columns, [&](Range part) {
    for (int64_t t = part.begin; t < part.end; ++t) {
      if (tokens()[t].is_padding()) continue;
      const Matrix row = make(tokens()[t]);
      LS_CHECK(std::ssize(row.values) == columns);
      std::ranges::copy(row.values, all[t]);
    }
  });
  return all;
}

testing::AssertionResult agree(const TokenResults& got, const TokenResults& known) {
  if (got.empty()) return testing::AssertionFailure() << "there are no tokens";
  for (const auto& [token, row] : got) {
    if (testing::AssertionResult same = same_bits(row, known.at(token)); !same) {
      return same << ", at position " << token.position << " of sequence " << token.sequence;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
