#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

struct Piece {
  std::string_view text;  // never empty
  bool first = false;     // it begins the whole input
};

// The piece lasts only for the call.
using PieceSink = std::function<Status(Piece)>;

// Cuts text into the words that merges never cross, spelled as the vocabulary spells them.
class PreTokenizer {
 public:
  using Stage = std::function<Status(Piece, const PieceSink&)>;

  static Result<PreTokenizer> create(std::span<const PreTokenizerStep> steps);

  // A sink that passes each word of its pieces to `words`. It must not outlive this object.
  PieceSink into(PieceSink words) const;

 private:
  std::vector<Stage> stages_;
};

}  // namespace lockstep::bpe
