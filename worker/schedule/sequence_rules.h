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

  // Nothing if no rule applies at that position.
  std::optional<StepRules> plan(int draw, int position, int seat) const;

  // Writes a masked draw's mask, once every earlier token has been admitted.
  void fill(int position, std::span<uint32_t> mask);

  // Takes what a masked draw gave. If it fails, the token is dropped and end() says why.
  bool admit(TokenId token);
  // Makes `update` the request's last.
  void end(RequestUpdate& update) const;

 private:
  void hold_back_stops(std::span<uint32_t> mask) const;

  Penalties penalties_;
  int64_t earliest_stop_;          // the first position at which a stop id may be drawn
  std::vector<TokenId> stop_ids_;  // sorted, with no repeats; empty without min_tokens
  std::vector<TokenBias> biases_;
  std::vector<TokenBias> early_biases_;  // in their place before earliest_stop_
  std::unique_ptr<TokenFilter> filter_;
  std::optional<Status> ending_;  // set once the grammar allows nothing; good if it is complete
};

}  // namespace lockstep
