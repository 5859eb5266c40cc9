#include "coordinator/text/tokenizer/pre_tokenizer.h"

#include <string>
#include <utility>

#include "coordinator/text/tokenizer/byte_alphabet.h"
#include "coordinator/text/tokenizer/regex.h"
#include "coordinator/text/tokenizer/word_patterns.h"

namespace lockstep::bpe {
namespace {

using Stages = std::vector<PreTokenizer::Stage>;

// Takes a piece's stretches in order, each a delimiter or not, and emits the parts that they form.
class Cutter {
 public:
  Cutter(Piece piece, SplitBehavior behavior, const PieceSink& sink)
      : piece_(piece), behavior_(behavior), sink_(sink) {}

  Status extend_to(size_t end, bool delimiter) {
    if (!joins_previous(delimiter)) LS_TRY(emit());
    end_ = end;
    after_delimiter_ = delimiter;
    if (delimiter && behavior_ == SplitBehavior::kRemoved) begin_ = end;
    return {};
  }

  Status emit() {
    const size_t begin = std::exchange(begin_, end_);
    if (begin == end_) return {};
    return sink_({piece_.text.substr(begin, end_ - begin), piece_.first && begin == 0});
  }

  size_t end() const { return end_; }

 private:
  bool joins_previous(bool delimiter) const {
    switch (behavior_) {
      case SplitBehavior::kMergedWithPrevious:
        return delimiter && !after_delimiter_;
      case SplitBehavior::kMergedWithNext:
        return !delimiter && after_delimiter_;
      case SplitBehavior::kContiguous:
        return delimiter == after_delimiter_;
      default:
        return false;
    }
  }

  Piece piece_;
  SplitBehavior behavior_;
  const PieceSink& sink_;
  size_t begin_ = 0;  // [begin_, end_) has not been emitted
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

Status add_stages(const Split& split, Stages& stages) {
  LS_ASSIGN(const Regex regex, Regex::compile(split.pattern));
  stages.emplace_back([regex, split](Piece piece, const PieceSink& sink) -> Status {
    Cutter cutter(piece, split.behavior, sink);
    for (std::optional<Regex::Match> match;;) {
      LS_ASSIGN(match, regex.next(piece.text, match));
      const size_t gap_end = match ? match->begin : piece.text.size();
      if (gap_end > cutter.end()) LS_TRY(cutter.extend_to(gap_end, split.invert));
      if (!match) return cutter.emit();
      LS_TRY(cutter.extend_to(match->end, !split.invert));
    }
  });
  return {};
}

Status add_stages(const ByteLevel& step, Stages& stages) {
  if (step.add_prefix_space) {
    stages.emplace_back([](Piece piece, const PieceSink& sink) {
      if (piece.text.starts_with(' ')) return sink(piece);
      return sink({" " + std::string(piece.text), piece.first});
    });
  }
  if (step.use_regex) LS_TRY(add_stages(Split{{kGpt2Words, true}}, stages));
  stages.emplace_back([](Piece piece, const PieceSink& sink) {
    return sink({to_byte_alphabet(piece.text), piece.first});
  });
  return {};
}

Status add_stages(const Metaspace& step, Stages& stages) {
  stages.emplace_back([step](Piece piece, const PieceSink& sink) {
    const bool wanted = step.prepend == PrependScheme::kAlways ||
                        (step.prepend == PrependScheme::kFirst && piece.first);
    const bool present = piece.text.starts_with(' ') || piece.text.starts_with(step.replacement);
    std::string text = wanted && !present ? step.replacement : "";
    for (const char& byte : piece.text) {
      text += byte == ' ' ? std::string_view(step.replacement) : std::string_view(&byte, 1);
    }
    return sink({text, piece.first});
  });
  if (!step.split) return {};
  return add_stages(Split{{step.replacement}, SplitBehavior::kMergedWithNext}, stages);
}

}  // namespace

Result<PreTokenizer> PreTokenizer::create(std::span<const PreTokenizerStep> steps) {
  PreTokenizer result;
  for (const PreTokenizerStep& step : steps) {
    LS_TRY(std::visit([&](const auto& kind) { return add_stages(kind, result.stages_); }, step));
  }
  return result;
}

PieceSink PreTokenizer::into(PieceSink words) const {
  PieceSink sink = std::move(words);
  for (size_t i = stages_.size(); i-- > 0;) {
    sink = PieceSink(
        [&stage = stages_[i], next = std::move(sink)](Piece piece) { return stage(piece, next); });
  }
  return sink;
}

}  // namespace lockstep::bpe
