#include "coordinator/api/generate/choice.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "coordinator/api/generate/characters.h"

namespace lockstep {
namespace {

// The special tokens whose text a grammar has counted on, or the parser looks for.
std::vector<TokenId> kept_tokens(const AnswerPlan& answer, const ServedModel& model) {
  if (answer.grammar.empty() && !answer.reply) return {};
  return model.markers(!answer.grammar.empty() || answer.reply->tools);
}

}  // namespace

Choice::Choice(const GenerationPlan& plan, int index)
    : plan_(plan),
      stops_(plan.options.stop, plan.options.include_stop),
      delta_{.index = index, .first = true},
      characters_(count_characters(plan.prompt_of(index).text)) {
  const Prompt& prompt = plan.prompt_of(index);
  const ServedModel& model = *plan.serving.model;
  if (const Tokenizer* tokenizer = model.tokenizer()) {
    detokenizer_.emplace(*tokenizer, prompt.ids,
                         DecodeOptions{.skip_special = plan.options.skip_special_tokens,
                                       .keep = kept_tokens(*prompt.answer, model)});
  }
  if (prompt.answer->reply) parser_.emplace(*prompt.answer->reply);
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

ChoiceDelta Choice::take() {
  if (parser_) {
    reply::Delta parsed = std::exchange(parsed_, {});
    delta_.reasoning = std::move(parsed.reasoning);
    delta_.text = std::move(parsed.content);
    for (reply::CallDelta& call : parsed.calls) {
      if (call.index > 0 && plan_.prompt_of(delta_.index).one_call) break;
      std::string id = call.name.empty() ? "" : plan_.call_id(delta_.index, call.index);
      delta_.calls.push_back(
          {call.index, std::move(id), std::move(call.name), std::move(call.arguments)});
    }
  }
  return std::exchange(delta_, {.index = delta_.index});
}

void Choice::add_token(ScoredToken token) {
  const TokenId id = token.id;
  const bool stops = std::ranges::binary_search(plan_.stop_ids, id);
  ++tokens_;
  delta_.tokens.push_back(std::move(token));
  if (plan_.options.logprobs) delta_.offsets.push_back(characters_);
  if (detokenizer_ && (!stops || plan_.options.include_stop)) add_text(detokenizer_->push(id));
  if (stops && std::ranges::count(plan_.options.stop_token_ids, id) > 0) delta_.stop_token_id = id;
  if (stops || stops_.stopped()) finish(Finish::kStop);
}

void Choice::add_text(std::string_view text) {
  characters_ += count_characters(text);
  if (tokens_ <= plan_.options.min_tokens) return pass_on(text);
  pass_on(stops_.push(text));
}

void Choice::pass_on(std::string_view text) {
  if (parser_) return parser_->push(text, parsed_);
  delta_.text += text;
}

void Choice::finish(Finish reason) {
  if (detokenizer_ && !stops_.stopped()) add_text(detokenizer_->flush());
  if (stops_.stopped()) {
    // A grammar's output that ends with kStop is whole, and a stop string knows nothing of that.
    const bool shaped = !plan_.prompt_of(delta_.index).answer->grammar.empty();
    reason = shaped ? Finish::kLength : Finish::kStop;
  } else {
    pass_on(stops_.flush());
  }
  if (parser_) {
    parser_->finish(parsed_);
    if (parser_->unfinished()) reason = Finish::kLength;
    delta_.finished_with_calls = reason == Finish::kStop && parser_->calls() > 0;
  }
  delta_.stop_string = stops_.matched();
  delta_.finish = reason;
  finished_ = true;
}

}  // namespace lockstep
