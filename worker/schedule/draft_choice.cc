#include "worker/schedule/draft_choice.h"

#include <algorithm>
#include <vector>

#include "worker/schedule/rule_limits.h"

namespace lockstep {
namespace {

// How long a device idles when a step is planned only after the one before it, as a part of a step
// of one token. It is an estimate for the smallest models, and so errs towards fewer drafts.
constexpr float kLostOverlap = 0.3f;

// Gives the share up to `most` drafts, each likelier to be accepted than `price`. Returns by how
// much in all. `guesses` is scratch.
float take_drafts(StepShare& share, int most, float price, std::vector<TokenGuess>& guesses) {
  const ScheduledSequence& sequence = *share.sequence;
  const SequenceProgress& progress = sequence.progress;
  most = std::min(most, progress.draft_room());
  if (most == 0 || (sequence.rules && !sequence.rules->takes_drafts())) return 0;

  // A token that is still being drawn is guessed too, but the step is fed the real one.
  const int unknown = share.end - progress.known();
  guesses.clear();
  sequence.drafter->guess(progress.tokens(), unknown + most, guesses);
  float chance = 1;
  float surplus = 0;
  for (int i = 0; i < std::ssize(guesses); ++i) {
    chance *= guesses[i].chance;
    if (chance <= price || progress.stops_at(guesses[i].token)) break;
    if (i < unknown) continue;
    share.drafts.push_back(guesses[i].token);
    surplus += chance - price;
  }
  return surplus;
}

}  // namespace

// Time is counted in what one more token adds to a step, so a step of n takes cheap_tokens + n - 1.
// The price of a unit of time is the number of tokens that a step without drafts yields in it.
void choose_drafts(std::span<StepShare> shares, int tokens, bool overlapped,
                   const SchedulerOptions& options) {
  const auto cheap = static_cast<float>(options.cheap_tokens);
  const float price = static_cast<float>(tokens) / (cheap + static_cast<float>(tokens - 1));
  int room = options.max_tokens - tokens;
  int ruled_room = kMaxRuledDrafts;
  float surplus = 0;
  std::vector<TokenGuess> guesses;
  for (StepShare& share : shares) {
    const bool ruled = share.sequence->rules != nullptr;
    const int most = std::min({options.max_drafts, room, ruled ? ruled_room : room});
    surplus += take_drafts(share, most, price, guesses);
    room -= static_cast<int>(share.drafts.size());
    if (ruled) ruled_room -= static_cast<int>(share.drafts.size());
  }

  const bool pays = surplus > (overlapped ? kLostOverlap * cheap * price : 0);
  for (StepShare& share : shares) {
    std::vector<TokenId>& drafts = share.drafts;
    if (!pays) drafts.clear();
    SequencePages& pages = *share.sequence->pages;
    while (!drafts.empty() && !pages.grow(share.end + static_cast<int>(drafts.size()))) {
      drafts.pop_back();
    }
  }
}

}  // namespace lockstep
