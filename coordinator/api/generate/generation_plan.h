#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/request.h"
#include "coordinator/api/generate/answer_plan.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/api/generate/served_model.h"

namespace lockstep {

// What requests are checked against. It exists once the model has loaded.
struct Serving {
  std::shared_ptr<const ServedModel> model;
  int max_model_len = 0;
  std::string fingerprint;  // names what the bits depend on
};

struct Prompt {
  std::vector<TokenId> ids;
  int max_tokens = 0;
  std::shared_ptr<const AnswerPlan> answer;  // not null
  // With a reply to parse.
  uint64_t digest = 0;    // of the ids
  bool one_call = false;  // calls after the first are dropped
  // With echo. Offsets say where each token begins in `text`, in characters.
  std::string text;
  std::vector<int> offsets;
};

// A request that passed every check, in tokens. Choice i belongs to prompt i / n.
struct GenerationPlan {
  Serving serving;
  GenerationOptions options;
  std::vector<Prompt> prompts;
  Sampling sampling;
  LogitRules rules;
  std::vector<TokenId> stop_ids;  // the request's and the model's, ascending

  int choices() const { return static_cast<int>(prompts.size() * options.n); }
  const Prompt& prompt_of(int choice) const { return prompts[choice / options.n]; }
  // Without the client's seed, each prompt has its own, so that a batch's answers are independent.
  bool has_one_seed() const { return options.seed || prompts.size() == 1; }
  uint64_t seed_of(int choice) const {
    return sampling.seed + (has_one_seed() ? 0 : choice / options.n);
  }
  Request request_for(int choice) const;
  // A function of the seed and the prompt, which holds the conversation's earlier calls.
  std::string call_id(int choice, int call) const;
};

// `spare_seed` is for a request that has none.
Result<GenerationPlan> plan_generation(GenerationRequest request, Serving serving,
                                       uint64_t spare_seed);

}  // namespace lockstep
