#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/text/tokenizer/model.h"

namespace lockstep::bpe {

// Applies a model's merges to words, the lowest rank first and then the leftmost. It takes
// O(n log n) time, since with some tokenizers the whole text is one word. For one thread.
class WordEncoder {
 public:
  explicit WordEncoder(const Model& model) : model_(model) {}

  Status append(std::string_view word, std::vector<TokenId>& ids);

 private:
  struct Link {
    int32_t previous = 0;  // -1 at the start
    int32_t next = 0;      // the symbol count at the end
  };

  struct Candidate {
    uint64_t order = 0;  // the rank, then the position of the left symbol
    TokenId result = 0;

    bool operator<(const Candidate& other) const { return order > other.order; }
  };

  const Model::Merge* merge_at(int32_t left) const;
  void offer(int32_t left);
  void merge_all();

  const Model& model_;
  // Kept between words for their capacity.
  std::vector<TokenId> symbols_;
  std::vector<Link> links_;
  std::vector<Candidate> heap_;
};

}  // namespace lockstep::bpe
