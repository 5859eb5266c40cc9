#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/request.h"
#include "worker/schedule/step_plan.h"
#include "worker/schedule/token_filter.h"

namespace lockstep {

// The LogitRules and the grammar of one valid request. A `position` is that of the token being
// drawn.
class SequenceRules {
 public:
  // Null if the request has neither. `filter` is set if it has a grammar, and has accepted its
  // output so far.
  static std::unique_ptr<SequenceRules> of(const Request& request,
                                           std::unique_ptr<TokenFilter> filter);

  SequenceRules(const Request& request, std::unique_ptr<TokenFilter> filter);

  bool penalised() const { return penalties_ != Penalties{}; }
  bool takes_drafts() const { return !filter_ || filter_->worth_supposing(); }

  // Nothing if no rule applies at that position.
  std::optional<StepRules> plan(int draw, int position, int seat) const;

  // Writes the masks of a draw and of those after each of its drafts, once every earlier token has
  // been admitted. It stops at a draft that the grammar forbids, and returns how many precede that.
  int fill(int position, std::span<const TokenId> drafts, std::span<uint32_t> masks);

  // Takes the first `accepted` of those drafts, and the token drawn after them. If it fails, that
  // token is dropped and end() says why.
  bool admit(int accepted, TokenId token);
  // Makes `update` the request's last.
  void end(RequestUpdate& update) const;

 private:
  void fill_one(int position, std::span<uint32_t> mask);
  void hold_back_stops(std::span<uint32_t> mask) const;

  Penalties penalties_;
  int64_t earliest_stop_;          // the first position at which a stop id may be drawn
  std::vector<TokenId> stop_ids_;  // sorted, with no repeats; empty without min_tokens
  std::vector<TokenBias> biases_;
  std::vector<TokenBias> early_biases_;  // in their place before earliest_stop_
  std::unique_ptr<TokenFilter> filter_;
  int supposed_ = 0;              // drafts that the filter has followed
  std::optional<Status> ending_;  // set once the grammar allows nothing; good if it is complete
};

}  // namespace lockstep
