#pragma once

#include <span>
#include <vector>

#include "worker/schedule/page_key.h"
#include "worker/schedule/page_pool.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// The pages that one sequence holds in each cache group. The pools must outlive it.
class SequencePages {
 public:
  // Resumes after `prefix`, a result of match_prefix(). Each of `stops` is a number of pages after
  // which later sequences are likely to resume, and gets favour_window() once it is published.
  SequencePages(std::span<PagePool> pools, std::span<const PageKey> prefix, std::vector<int> stops);
  ~SequencePages();
  SequencePages(const SequencePages&) = delete;
  SequencePages& operator=(const SequencePages&) = delete;

  // Takes pages for the positions before `end`: in every group or, if one is short, in none.
  [[nodiscard]] bool grow(int end);

  // Releases the pages that hold no position before `end`. No step in flight may use them.
  void truncate(int end);

  // The pages that computing the positions [begin, end) reads and writes.
  std::vector<PageTable> tables(int begin, int end) const;

  // Offers the sequence's first keys.size() pages, all written, to the prefix cache.
  void publish(std::span<const PageKey> keys);

  // Releases the pages that neither `position` nor any later one sees.
  void slide(int position);

 private:
  std::span<PagePool> pools_;
  std::vector<PageTable> held_;  // one per pool; each ends at page `end_`
  std::vector<int> stops_;
  int end_ = 0;
  int published_ = 0;
};

}  // namespace lockstep
