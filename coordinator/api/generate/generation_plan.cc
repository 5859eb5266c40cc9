#include "coordinator/api/generate/generation_plan.h"

#include <algorithm>
#include <limits>
#include <span>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/text/tokenizer/detokenizer.h"

namespace lockstep {
namespace {

Status check_ids(std::span<const TokenId> ids, std::string_view field, int vocab_size) {
  for (const TokenId id : ids) {
    if (id < 0 || id >= vocab_size) {
      return invalid("{} has the token id {}; the model's ids are 0 to {}", field, id,
                     vocab_size - 1);
    }
  }
  return {};
}

// The comparisons are written so that NaN fails them.
Result<Sampling> plan_sampling(const GenerationOptions& options, int vocab_size, uint64_t seed) {
  if (!(options.temperature >= 0 && options.temperature <= std::numeric_limits<float>::max())) {
    return invalid("temperature must be 0 or more, and finite; got {}", options.temperature);
  }
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    return invalid("top_p must be above 0 and at most 1; got {}", options.top_p);
  }
  if (options.top_k < -1) return invalid("top_k must be -1 or more; got {}", options.top_k);
  const bool keeps_all = options.top_k <= 0 || options.top_k >= vocab_size;
  return Sampling{
      .seed = options.seed.value_or(seed),
      .temperature = static_cast<float>(options.temperature),
      .top_k = keeps_all ? 0 : static_cast<int32_t>(options.top_k),
      .top_p = std::max(static_cast<float>(options.top_p), std::numeric_limits<float>::min())};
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
  LS_TRY(check_ids(ids, "stop_token_ids", model.vocab_size()));
  if (!options.ignore_eos) ids.insert(ids.end(), model.eos_ids().begin(), model.eos_ids().end());
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

Result<std::vector<TokenId>> tokenize(const PromptSource& source, const Serving& serving,
                                      std::optional<bool> add_special) {
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&source)) return *ids;
  const ServedModel& model = *serving.model;
  const auto* conversation = std::get_if<Conversation>(&source);
  std::string rendered;
  if (conversation) {
    LS_ASSIGN(rendered, model.render(*conversation));
    if (rendered.empty()) return invalid("the chat template made no text of these messages");
  }
  const std::string& text = conversation ? rendered : std::get<std::string>(source);
  const size_t least = model.tokenizer() ? model.least_tokens(text) : 0;
  if (least > static_cast<size_t>(serving.max_model_len)) {
    return invalid("this model's maximum context length is {} tokens; the prompt has at least {}",
                   serving.max_model_len, least);
  }
  // As in transformers, a template says what special tokens its model expects.
  return model.encode(text, add_special.value_or(!conversation));
}

Result<int> fit_max_tokens(const GenerationOptions& options, int64_t prompt_tokens, int limit) {
  const int64_t room = limit - prompt_tokens;
  if (room < options.max_tokens.value_or(1)) {
    return invalid("this model's maximum context length is {} tokens; the prompt has {}, {}", limit,
                   prompt_tokens,
                   options.max_tokens ? fmt::format("and max_tokens is {}", *options.max_tokens)
                                      : std::string("which leaves no room for an answer"));
  }
  return static_cast<int>(
      options.max_tokens.value_or(std::min<int64_t>(room, options.default_max_tokens)));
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

Result<Prompt> plan_prompt(PromptSource source, const GenerationOptions& options,
                           const Serving& serving) {
  Prompt prompt;
  LS_ASSIGN(prompt.ids, tokenize(source, serving, options.add_special_tokens));
  if (prompt.ids.empty()) return invalid("the prompt must have at least one token");
  LS_ASSIGN(prompt.max_tokens,
            fit_max_tokens(options, std::ssize(prompt.ids), serving.max_model_len));
  LS_TRY(check_ids(prompt.ids, "the prompt", serving.model->vocab_size()));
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
                  .score_prompt = options.echo && options.logprobs.has_value()};
  // Each prompt of a batch is answered as it would be alone, given its seed.
  request.sampling.seed = seed_of(choice);
  request.sampling.choice = static_cast<uint32_t>(choice % options.n);
  if (options.logprobs) request.logprobs = static_cast<int>(*options.logprobs);
  return request;
}

Result<GenerationPlan> plan_generation(GenerationRequest request, Serving serving,
                                       uint64_t spare_seed) {
  GenerationPlan plan{.serving = std::move(serving), .options = std::move(request.options)};
  const ServedModel& model = *plan.serving.model;
  LS_TRY(check_counts(plan.options, request.prompts.size()));
  LS_TRY(check_stop_strings(plan.options.stop, model));
  LS_ASSIGN(plan.sampling, plan_sampling(plan.options, model.vocab_size(), spare_seed));
  LS_ASSIGN(plan.stop_ids, plan_stop_ids(plan.options, model));

  int64_t tokens = 0;
  for (PromptSource& source : request.prompts) {
    auto prompt = plan_prompt(std::move(source), plan.options, plan.serving);
    if (!prompt && request.prompts.size() == 1) return Failure(prompt.error());
    if (!prompt) return within(fmt::format("prompt[{}]", plan.prompts.size()), prompt.error());
    tokens += std::ssize(prompt->ids) * plan.options.n;
    if (tokens > kMaxPromptTokens) {
      return invalid("the prompts, times n, have more than {} tokens", kMaxPromptTokens);
    }
    plan.prompts.push_back(std::move(*prompt));
  }
  return plan;
}

}  // namespace lockstep
