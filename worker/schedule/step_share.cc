#include "worker/schedule/step_share.h"

#include <utility>

namespace lockstep {
namespace {

// The plan's last draws are the share's: one at `share.end`, and one after each draft. Scores of
// the prompt come before those, and have no rules.
void plan_rules(StepShare& share, StepPlan& plan) {
  ScheduledSequence& sequence = *share.sequence;
  const int count = 1 + static_cast<int>(share.drafts.size());
  const int first = static_cast<int>(plan.draws.size()) - count;
  for (int i = 0; i < count; ++i) {
    std::optional<StepRules> rules = sequence.rules->plan(first + i, share.end + i, sequence.seat);
    if (!rules) continue;
    const std::vector<TokenId>& tokens = sequence.progress.tokens();
    if (sequence.seat >= 0 && sequence.tallied < std::ssize(tokens)) {
      rules->untallied.assign(tokens.begin() + sequence.tallied, tokens.end());
    }
    sequence.tallied = share.end + 1;
    share.masked = rules->masked;
    plan.rules.push_back(std::move(*rules));
  }
}

}  // namespace

void StepShare::add_to(StepPlan& plan) {
  SequenceProgress& progress = sequence->progress;
  const size_t earlier = plan.draws.size();
  const int begin = progress.computed();
  possible = static_cast<int>(drafts.size());
  progress.plan(end - begin, drafts, sequence->pages->tables(begin, end + possible), plan);
  if (sequence->state) plan.sequences.back().state = sequence->state->plan(begin, end);
  draws = plan.draws.size() - earlier;
  if (sequence->rules && draws > 0 && !plan.draws.back().forced) plan_rules(*this, plan);
}

// What a sequence that has ended draws is ignored, so its masks may hold anything.
void StepShare::fill(std::span<uint32_t> rows) {
  if (!sequence->ended) possible = sequence->rules->fill(end, drafts, rows);
}

int StepShare::accepted(std::span<const ScoredToken> results) const {
  int count = 0;
  while (count < possible && results[count].id == drafts[count]) ++count;
  return count;
}

RequestUpdate StepShare::advance(std::span<const ScoredToken> results,
                                 std::span<const TokenId> proposals) const {
  SequenceProgress& progress = sequence->progress;
  const int kept = accepted(results);
  results = results.first(results.size() - (drafts.size() - kept));
  progress.accept_drafts(kept);
  if (masked && !sequence->rules->admit(kept, results.back().id)) {
    RequestUpdate update = progress.commit(end + kept, results.first(results.size() - 1));
    sequence->rules->end(update);
    return update;
  }
  RequestUpdate update = progress.commit(end + kept, results);
  if (sequence->drafter && !update.last()) {
    if (!proposals.empty()) proposals = proposals.first(results.size()).last(update.output.size());
    sequence->drafter->follow(progress.tokens(), static_cast<int>(update.output.size()), proposals);
  }
  return update;
}

}  // namespace lockstep
