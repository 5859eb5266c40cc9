#include "tests/kernels/matrix/paged_batch.h"

#include <algorithm>
#include <numeric>
#include <random>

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
  // Pages are numbered in the order of `held` at first, and are shuffled at the end.
  std::vector<std::span<const float>> held;
  std::map<int, int> first_pages;
  const int width = sequences[0].columns;
  for (const TokenRun& run : runs) {
    const int end = run.first + run.count;
    context = std::max(context, end);
    if (setup.longest_run == 0) longest_run = std::max(longest_run, run.count);
    for (int position = run.first; position < end; ++position) {
      tokens.push_back({run.sequence, position});
      positions.push_back(position);
      tables.push_back(run.sequence == kNoSequence ? -1 : static_cast<int>(pages.size()));
    }
    if (run.sequence == kNoSequence) continue;
    const Matrix& sequence = sequences[run.sequence];
    LS_CHECK(end <= sequence.rows);
    if (!setup.shared || !first_pages.contains(run.sequence)) {
      first_pages[run.sequence] = static_cast<int>(held.size());
      const int length = setup.shared ? sequence.rows : end;
      for (int p = 0; p < length; p += kPageTokens) {
        held.emplace_back(sequence[p], sequence[std::min(p + kPageTokens, length)]);
      }
    }
    for (int i = 0; i < ceil_div(end, kPageTokens); ++i) {
      pages.push_back(first_pages[run.sequence] + i);
    }
  }
  // Page 0 stays NaN, since a kernel may well point the rows that it has no use for at it.
  std::vector<PageId> places(held.size() + 2);
  std::iota(places.begin(), places.end(), 1);
  std::shuffle(places.begin(), places.end(), std::mt19937(tokens.size()));
  rows = Matrix(static_cast<int>(places.size() + 1) * kPageTokens, width);
  for (size_t i = 0; i < held.size(); ++i)
    std::ranges::copy(held[i], rows[places[i] * kPageTokens]);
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
    if (!host.is_padding(t)) slots[t] = static_cast<int32_t>(host.slot(t, host.positions[t]));
  }
  return slots;
}

Matrix PagedBatch::stack(int columns, const std::function<Matrix(BatchToken)>& make) const {
  Matrix all(size(), columns);
  for (int t = 0; t < size(); ++t) {
    if (tokens()[t].is_padding()) continue;
    const Matrix row = make(tokens()[t]);
    LS_CHECK(std::ssize(row.values) == columns);
    std::ranges::copy(row.values, all[t]);
  }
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
