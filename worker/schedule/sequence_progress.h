#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/request.h"
#include "worker/schedule/page_key.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// The tokens of one valid request, and how far it has come. Prefill, decode, replay and
// recomputation are all one case: some tokens are known and not yet computed.
class SequenceProgress {
 public:
  // With a predictor, what is cached for a position depends on the token after it as well.
  SequenceProgress(Request request, int max_model_len, bool has_predictor);

  RequestId id() const { return id_; }
  int prompt_length() const { return prompt_length_; }
  int known() const { return static_cast<int>(tokens_.size()); }
  const std::vector<TokenId>& tokens() const { return tokens_; }
  // Tokens that are in the cache, or will be when the steps in flight retire. A draft counts only
  // once it is accepted.
  int computed() const { return computed_; }
  // Tokens that the next step could compute, counting one that is still being drawn.
  int ready() const;
  // How many drafts may follow those: none unless the sequence is decoding.
  int draft_room() const;
  bool stops_at(TokenId token) const;

  // How many tokens may come from the prefix cache: none whose logits are still needed.
  int reusable() const;
  // The keys of the full pages among the first `length` positions, as far as the known tokens
  // decide their contents. Valid until the next call.
  std::span<const PageKey> keys(int length);
  // The keys of the first `stride` positions, of twice as many, and so on within `length` known
  // ones. `stride` is the same in every call, and need not divide a page.
  std::span<const PageKey> border_keys(int stride, int length);
  // Starts, or starts again, with `position` tokens in the cache. No step may be in flight for it.
  void resume(int position);

  // Adds the next `count` ready tokens, the drafts and their draws to `plan`. After drafts, nothing
  // more may be planned until they are committed.
  void plan(int count, std::span<const TokenId> drafts, std::vector<PageTable> tables,
            StepPlan& plan);
  // Makes the first `count` drafts part of their plan(). The others are forgotten.
  void accept_drafts(int count);
  // Takes the results of the draws of the oldest plan() not yet committed, which ended at `end`.
  RequestUpdate commit(int end, std::span<const ScoredToken> results);

 private:
  bool scoring() const { return scores_planned_ < scores_; }

  RequestId id_;
  Sampling sampling_;
  std::optional<int> logprobs_;
  std::vector<TokenId> stop_ids_;  // sorted
  int prompt_length_;
  int max_length_;  // of prompt and output together
  int scores_;      // prompt scores owed in all
  bool has_predictor_;

  std::vector<TokenId> tokens_;  // prompt, then output
  PageKey root_;
  std::vector<PageKey> keys_, border_keys_;
  int computed_ = 0;
  int scores_planned_ = 0;
  int scores_reported_ = 0;
  int drawing_ = 0;    // output tokens that steps in flight will yield
  int last_draw_ = 0;  // where the latest of them is among its step's draws
};

}  // namespace lockstep
