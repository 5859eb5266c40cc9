#include "coordinator/api/generate/generation_plan.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/generate/sampling_plan.h"
#include "coordinator/text/tokenizer/detokenizer.h"

namespace lockstep {
namespace {

template <class T>
uint64_t digest_of(std::span<const T> values) {
  return XXH3_64bits(values.data(), values.size_bytes());
}

Status check_counts(const GenerationOptions& options, size_t prompts) {
  if (prompts == 0) return invalid("prompt must not be empty");
  if (options.n < 1 || options.n > kMaxChoicesPerPrompt) {
    return invalid("n must be 1 to {}; got {}", kMaxChoicesPerPrompt, options.n);
  }
  if (prompts * options.n > kMaxChoices) {
    return invalid("{} prompts with n = {} make more than the limit of {} choices", prompts,
                   options.n, kMaxChoices);
  }
  if (options.max_tokens && *options.max_tokens < (options.echo ? 0 : 1)) {
    return invalid("max_tokens must be 1 or more, or 0 with echo; got {}", *options.max_tokens);
  }
  if (options.logprobs && (*options.logprobs < 0 || *options.logprobs > kMaxLogprobs)) {
    return invalid("logprobs may list 0 to {} tokens; got {}", kMaxLogprobs, *options.logprobs);
  }
  if (options.cache_salt.size() > kMaxCacheSaltBytes) {
    return invalid("cache_salt has {} bytes; the limit is {}", options.cache_salt.size(),
                   kMaxCacheSaltBytes);
  }
  return {};
}

Status check_stop_strings(const std::vector<std::string>& stops, const ServedModel& model) {
  size_t bytes = 0;
  for (const std::string& stop : stops) bytes += stop.size();
  if (stops.size() > kMaxStopStrings || bytes > kMaxStopBytes) {
    return invalid("stop has {} strings of {} bytes in all; the limits are {} and {}", stops.size(),
                   bytes, kMaxStopStrings, kMaxStopBytes);
  }
  if (bytes > 0 && !model.tokenizer()) {
    return invalid("stop needs a tokenizer: start the server with --tokenizer");
  }
  return {};
}

Result<std::vector<TokenId>> plan_stop_ids(const GenerationOptions& options,
                                           const ServedModel& model) {
  std::vector<TokenId> ids = options.stop_token_ids;
  if (ids.size() > kMaxStopIds) {
    return invalid("stop_token_ids has {} ids; the limit is {}", ids.size(), kMaxStopIds);
  }
  LS_TRY(model.check_ids(ids, "stop_token_ids"));
  if (!options.ignore_eos) ids.insert(ids.end(), model.eos_ids().begin(), model.eos_ids().end());
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

Result<int> fit_max_tokens(const GenerationOptions& options, int64_t prompt_tokens,
                           const Serving& serving) {
  const int limit = serving.max_model_len;
  const int64_t room = limit - prompt_tokens;
  const bool must_fit = options.max_tokens && !options.lower_max_tokens;
  if (room < (must_fit ? *options.max_tokens : 1)) {
    return invalid("this model's maximum context length is {} tokens; the prompt has {}, {}", limit,
                   prompt_tokens,
                   must_fit ? fmt::format("and max_tokens is {}", *options.max_tokens)
                            : std::string("which leaves no room for an answer"));
  }
  int64_t usual = options.default_max_tokens;
  if (const int of_model = serving.model->sampling_defaults().max_tokens; of_model > 0) {
    usual = std::min<int64_t>(usual, of_model);
  }
  const int64_t most =
      std::min(room, options.max_tokens.value_or(std::max(usual, options.min_tokens)));
  if (options.min_tokens > most) {
    return invalid("min_tokens is {}, and the answer may have only {} tokens", options.min_tokens,
                   most);
  }
  return static_cast<int>(most);
}

void echo_ids(Prompt& prompt, const Tokenizer& tokenizer, bool skip_special) {
  Detokenizer detokenizer(tokenizer, {}, {.skip_special = skip_special});
  int characters = 0;
  for (const TokenId id : prompt.ids) {
    prompt.offsets.push_back(characters);
    const std::string piece = detokenizer.push(id);
    characters += count_characters(piece);
    prompt.text += piece;
  }
}

// The text goes back as it was sent. Tokens that the tokenizer added take no room in it.
void echo_text(Prompt& prompt, const Tokenizer& tokenizer, std::string text) {
  Detokenizer detokenizer(tokenizer, {}, {.skip_special = true});
  std::string_view rest = text;
  int characters = 0;
  for (const TokenId id : prompt.ids) {
    prompt.offsets.push_back(characters);
    size_t bytes = detokenizer.push(id).size();
    if (tokenizer.is_special(id) && rest.starts_with(tokenizer.token_bytes(id))) {
      bytes += tokenizer.token_bytes(id).size();
    }
    const std::string_view covered = shortened(rest, bytes);
    characters += count_characters(covered);
    rest.remove_prefix(covered.size());
  }
  prompt.text = std::move(text);
}

// `continuation` is shared by all prompts that are not conversations, and made for the first.
Status plan_answer(Prompt& prompt, const PromptSource& source, const TokenizedPrompt& tokenized,
                   const GenerationPlan& plan, std::shared_ptr<const AnswerPlan>& continuation) {
  const ServedModel& model = *plan.serving.model;
  if (const auto* conversation = std::get_if<Conversation>(&source)) {
    LS_ASSIGN(auto answer,
              plan_reply(plan.options.format, conversation->tool_use, tokenized, model));
    if (answer.reply) prompt.digest = digest_of<TokenId>(prompt.ids);
    prompt.one_call = !conversation->tool_use.parallel;
    prompt.answer = std::make_shared<const AnswerPlan>(std::move(answer));
    return {};
  }
  if (!continuation) {
    LS_ASSIGN(auto answer, plan_continuation(plan.options.format, model));
    continuation = std::make_shared<const AnswerPlan>(std::move(answer));
  }
  prompt.answer = continuation;
  return {};
}

Result<Prompt> plan_prompt(PromptSource source, const GenerationPlan& plan,
                           std::shared_ptr<const AnswerPlan>& continuation) {
  const GenerationOptions& options = plan.options;
  const Serving& serving = plan.serving;
  LS_ASSIGN(TokenizedPrompt tokenized,
            serving.model->tokenize(source, options.add_special_tokens, serving.max_model_len));
  Prompt prompt{.ids = std::exchange(tokenized.ids, {})};
  if (prompt.ids.empty()) return invalid("the prompt must have at least one token");
  LS_ASSIGN(prompt.max_tokens, fit_max_tokens(options, std::ssize(prompt.ids), serving));
  LS_TRY(serving.model->check_ids(prompt.ids, "the prompt"));
  LS_TRY(plan_answer(prompt, source, tokenized, plan, continuation));
  if (!options.echo) return prompt;

  const Tokenizer* tokenizer = serving.model->tokenizer();
  if (!tokenizer) {
    prompt.offsets.resize(prompt.ids.size());
  } else if (auto* text = std::get_if<std::string>(&source)) {
    echo_text(prompt, *tokenizer, std::move(*text));
  } else {
    echo_ids(prompt, *tokenizer, options.skip_special_tokens);
  }
  return prompt;
}

}  // namespace

Request GenerationPlan::request_for(int choice) const {
  const Prompt& prompt = prompt_of(choice);
  Request request{.prompt = prompt.ids,
                  .max_tokens = prompt.max_tokens,
                  .sampling = sampling,
                  .stop_ids = stop_ids,
                  .score_prompt = options.echo && options.logprobs.has_value(),
                  .rules = rules,
                  .grammar = prompt.answer->grammar,
                  .cache_salt = options.cache_salt};
  // Each prompt of a batch is answered as it would be alone, given its seed.
  request.sampling.seed = seed_of(choice);
  request.sampling.choice = static_cast<uint32_t>(choice % options.n);
  if (options.logprobs) request.logprobs = static_cast<int>(*options.logprobs);
  return request;
}

std::string GenerationPlan::call_id(int choice, int call) const {
  const std::array<uint64_t, 4> parts = {prompt_of(choice).digest, seed_of(choice),
                                         static_cast<uint64_t>(choice % options.n),
                                         static_cast<uint64_t>(call)};
  return reply::call_id(serving.model->syntax().calls, digest_of<uint64_t>(parts));
}

Result<GenerationPlan> plan_generation(GenerationRequest request, Serving serving,
                                       uint64_t spare_seed) {
  GenerationPlan plan{.serving = std::move(serving), .options = std::move(request.options)};
  const ServedModel& model = *plan.serving.model;
  LS_TRY(check_counts(plan.options, request.prompts.size()));
  LS_TRY(check_stop_strings(plan.options.stop, model));
  LS_ASSIGN(plan.sampling, plan_sampling(plan.options, model, spare_seed));
  LS_ASSIGN(plan.rules, plan_rules(plan.options, model));
  LS_ASSIGN(plan.stop_ids, plan_stop_ids(plan.options, model));

  int64_t tokens = 0;
  size_t grammar_bytes = 0;
  size_t echo_bytes = 0;
  std::shared_ptr<const AnswerPlan> continuation;
  for (PromptSource& source : request.prompts) {
    auto prompt = plan_prompt(std::move(source), plan, continuation);
    if (!prompt && request.prompts.size() == 1) return Failure(prompt.error());
    if (!prompt) return within(fmt::format("prompt[{}]", plan.prompts.size()), prompt.error());
    tokens += std::ssize(prompt->ids) * plan.options.n;
    if (tokens > kMaxPromptTokens) {
      return invalid("the prompts, times n, have more than {} tokens", kMaxPromptTokens);
    }
    grammar_bytes += prompt->answer->grammar.size() * plan.options.n;
    if (grammar_bytes > kMaxGrammarBytesOfChoices) {
      return invalid("the output format's grammar, times the choices, has more than {} bytes",
                     kMaxGrammarBytesOfChoices);
    }
    echo_bytes += prompt->text.size() * plan.options.n;
    if (echo_bytes > kMaxEchoBytesOfChoices) {
      return invalid("echo would repeat more than {} bytes of prompts", kMaxEchoBytesOfChoices);
    }
    plan.prompts.push_back(std::move(*prompt));
  }
  plan.options.format = {};  // a schema may be large, and the plan lives as long as the answer
  return plan;
}

}  // namespace lockstep
