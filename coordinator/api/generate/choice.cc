#include "coordinator/api/generate/choice.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "coordinator/api/generate/characters.h"

namespace lockstep {

Choice::Choice(const GenerationPlan& plan, int index)
    : plan_(plan),
      stops_(plan.options.stop, plan.options.include_stop),
      delta_{.index = index, .first = true},
      characters_(count_characters(plan.prompt_of(index).text)) {
  if (const Tokenizer* tokenizer = plan.serving.model->tokenizer()) {
    detokenizer_.emplace(*tokenizer, plan.prompt_of(index).ids,
                         DecodeOptions{.skip_special = plan.options.skip_special_tokens});
  }
}

int Choice::add(RequestUpdate update) {
  std::ranges::move(update.prompt, std::back_inserter(delta_.prompt_scores));
  int counted = 0;
  for (; !finished_ && counted < std::ssize(update.output); ++counted) {
    add_token(std::move(update.output[counted]));
  }
  if (!finished_ && update.finish) finish(*update.finish);
  return counted;
}

ChoiceDelta Choice::take() { return std::exchange(delta_, {.index = delta_.index}); }

void Choice::add_token(ScoredToken token) {
  const TokenId id = token.id;
  const bool stops = std::ranges::binary_search(plan_.stop_ids, id);
  delta_.tokens.push_back(std::move(token));
  if (plan_.options.logprobs) delta_.offsets.push_back(characters_);
  if (detokenizer_ && (!stops || plan_.options.include_stop)) add_text(detokenizer_->push(id));
  if (stops && std::ranges::count(plan_.options.stop_token_ids, id) > 0) delta_.stop_token_id = id;
  if (stops || stops_.stopped()) finish(Finish::kStop);
}

void Choice::add_text(std::string_view text) {
  characters_ += count_characters(text);
  delta_.text += stops_.push(text);
}

void Choice::finish(Finish reason) {
  if (detokenizer_ && !stops_.stopped()) add_text(detokenizer_->flush());
  if (!stops_.stopped()) delta_.text += stops_.flush();
  delta_.stop_string = stops_.matched();
  delta_.finish = stops_.stopped() ? Finish::kStop : reason;
  finished_ = true;
}

}  // namespace lockstep
