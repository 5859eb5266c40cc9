#include "worker/schedule/sequence_pages.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/range.h"
#include "worker/schedule/prefix_match.h"

namespace lockstep {

SequencePages::SequencePages(std::span<PagePool> pools, std::span<const PageKey> prefix,
                             std::vector<int> stops)
    : pools_(pools),
      stops_(std::move(stops)),
      end_(static_cast<int>(prefix.size())),
      published_(end_) {
  for (PagePool& pool : pools_) {
    PageTable& held = held_.emplace_back();
    held.first = first_visible_page(end_ * kPageTokens, pool.window());
    for (const PageKey key : prefix.subspan(held.first)) {
      held.pages.push_back(pool.find(key).value());
      pool.hold(held.pages.back());
    }
  }
}

// Last page first, so that eviction shortens a prefix from its end.
SequencePages::~SequencePages() {
  for (size_t group = 0; group < pools_.size(); ++group) {
    const std::vector<PageId>& pages = held_[group].pages;
    for (auto page = pages.rbegin(); page != pages.rend(); ++page) pools_[group].release(*page);
  }
}

bool SequencePages::grow(int end) {
  const int missing = ceil_div(end, kPageTokens) - end_;
  if (missing <= 0) return true;
  for (const PagePool& pool : pools_) {
    if (pool.idle() < missing) return false;
  }
  for (size_t group = 0; group < pools_.size(); ++group) {
    for (int i = 0; i < missing; ++i) held_[group].pages.push_back(pools_[group].allocate());
  }
  end_ += missing;
  return true;
}

void SequencePages::truncate(int end) {
  for (; end_ > ceil_div(end, kPageTokens); --end_) {
    for (size_t group = 0; group < pools_.size(); ++group) {
      pools_[group].release(held_[group].pages.back());
      held_[group].pages.pop_back();
    }
  }
}

std::vector<PageTable> SequencePages::tables(int begin, int end) const {
  const int end_page = ceil_div(end, kPageTokens);
  std::vector<PageTable> tables;
  tables.reserve(pools_.size());
  for (size_t group = 0; group < pools_.size(); ++group) {
    const PageTable& held = held_[group];
    const int first = first_visible_page(begin, pools_[group].window());
    LS_CHECK(held.first <= first && end_page <= end_);
    const auto from = held.pages.begin() + (first - held.first);
    tables.push_back({first, std::vector<PageId>(from, from + (end_page - first))});
  }
  return tables;
}

void SequencePages::publish(std::span<const PageKey> keys) {
  for (; published_ < static_cast<int>(keys.size()); ++published_) {
    for (size_t group = 0; group < pools_.size(); ++group) {
      const PageTable& held = held_[group];
      pools_[group].publish(held.pages.at(published_ - held.first), keys[published_]);
    }
    const int pages = published_ + 1;
    if (std::ranges::count(stops_, pages) > 0) favour_window(pools_, keys.first(pages));
  }
}

void SequencePages::slide(int position) {
  for (size_t group = 0; group < pools_.size(); ++group) {
    PageTable& held = held_[group];
    const int behind = first_visible_page(position, pools_[group].window()) - held.first;
    for (int i = 0; i < behind; ++i) pools_[group].release(held.pages[i]);
    held.pages.erase(held.pages.begin(), held.pages.begin() + behind);
    held.first += behind;
  }
}

}  // namespace lockstep
