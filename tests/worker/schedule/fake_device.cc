#include "tests/worker/schedule/fake_device.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include "tests/worker/schedule/fake_grammar.h"

namespace lockstep {
namespace {

// What a request's rules do to one draw.
struct FakeRules {
  uint64_t tally = 0;
  std::function<bool(TokenId)> allows;  // unset if all are allowed
};

uint64_t tally_of(std::span<const TokenId> tokens, bool in_prompt) {
  uint64_t sum = 0;
  for (const TokenId token : tokens) sum += mix(in_prompt, token + 2);
  return sum;
}

ScoredToken token_from(uint64_t seen, TokenId last, const StepDraw& draw, const FakeRules& rules,
                       int vocab_size) {
  seen += rules.tally;
  const uint64_t noise = mix(seen, draw.sampling.seed);
  const bool habitual = static_cast<float>(noise >> 54) >= 1024 * draw.sampling.temperature;
  auto drawn = habitual ? by_habit(last, vocab_size) : static_cast<TokenId>(noise % vocab_size);
  for (int i = 0; rules.allows && i < vocab_size && !rules.allows(drawn); ++i) {
    drawn = (drawn + 1) % vocab_size;
  }
  ScoredToken token{.id = draw.forced.value_or(drawn)};
  if (draw.logprobs) {
    token.logprob = -static_cast<float>(mix(seen, token.id) >> 40);
    token.top.resize(*draw.logprobs);
  }
  return token;
}

// Beside recurrent layers, what a page holds shows whether its token was stepped.
uint64_t cached(TokenId token, bool stepped) { return stepped ? ~token : token; }

// A sequence with one unpaged cache for each group.
class PlainSequence {
 public:
  explicit PlainSequence(const SchedulerOptions& options)
      : options_(options), prefixes_(options.groups.size()) {}

  int length() const { return static_cast<int>(tokens_.size()); }

  void push(TokenId token, bool in_prompt) {
    if (options_.states) state_ = next_state(state_, token, in_prompt);
    for (size_t group = 0; group < prefixes_.size(); ++group) {
      const bool chained = first_visible(length(), options_.groups[group].window) < length();
      prefixes_[group].push_back(mix(chained ? prefixes_[group].back() : group,
                                     cached(token, options_.states && !in_prompt)));
    }
    tokens_.push_back(token);
  }

  ScoredToken draw(const StepDraw& draw, const FakeRules& rules = {}) const {
    uint64_t seen = length() - 1;
    for (size_t group = 0; group < prefixes_.size(); ++group) {
      for (int i = first_visible(length() - 1, options_.groups[group].window); i < length(); ++i) {
        seen = mix(mix(seen, tokens_[i]), prefixes_[group][i]);
      }
    }
    return token_from(seen + state_, tokens_.back(), draw, rules, options_.vocab_size);
  }

  uint64_t tally(size_t prompt_length) const {
    const std::span tokens(tokens_);
    return tally_of(tokens.first(prompt_length), true) +
           tally_of(tokens.subspan(prompt_length), false);
  }

 private:
  const SchedulerOptions& options_;
  std::vector<TokenId> tokens_;
  std::vector<std::vector<uint64_t>> prefixes_;
  uint64_t state_ = 0;
};

}  // namespace

FakeDevice::FakeDevice(SchedulerOptions options) : options_(std::move(options)) {
  for (const CacheGroup& group : options_.groups) slots_.emplace_back(group.pages * kPageTokens);
  if (options_.states) states_.emplace(*options_.states);
}

// As on a real device, every token is written before any is read.
StepResult FakeDevice::run(const StepPlan& plan, std::span<const uint32_t> masks) {
  const int words = mask_size(options_.vocab_size);
  require(std::ssize(masks) == plan.masks() * words, "each masked draw has a mask");
  take_seats(plan);
  std::vector<std::vector<uint64_t>> states;
  for (const StepSequence& sequence : plan.sequences) {
    write(sequence);
    states.push_back(recur(sequence));
  }
  StepResult result;
  std::vector<std::pair<int, TokenId>> tallied;
  auto ruled = plan.rules.begin();
  std::pair last{-1, -1};
  for (const StepDraw& draw : plan.draws) {
    const std::pair place{draw.sequence, draw.offset};
    require(std::exchange(last, place) < place, "draws are in token order, at most one a token");
    const StepSequence& sequence = plan.sequences.at(draw.sequence);
    const uint64_t seen = read(sequence, draw.offset) + states[draw.sequence].at(draw.offset);
    const auto drafts = std::span(sequence.tokens).subspan(1, sequence.drafts ? draw.offset : 0);

    FakeRules rules;
    int seat = -1;
    if (ruled != plan.rules.end() && ruled->draw == std::ssize(result.tokens)) {
      const StepRules& given = *ruled++;
      const auto mask = masks.first(given.masked ? words : 0);
      masks = masks.subspan(mask.size());
      seat = given.seat;
      if (seat >= 0) rules.tally = tallies_.at(seat) + tally_of(drafts, false);
      rules.allows = [&given, mask](TokenId id) {
        return std::ranges::count(given.biases, TokenBias{id, -INFINITY}) == 0 &&
               (mask.empty() || (mask[id / 32] >> id % 32 & 1) != 0);
      };
    }
    const TokenId token = resolve(sequence.tokens[draw.offset]);
    result.tokens.push_back(token_from(seen, token, draw, rules, options_.vocab_size));
    if (seat >= 0 && drafts.empty()) tallied.emplace_back(seat, result.tokens.back().id);
  }
  require(ruled == plan.rules.end(), "rules are in the order of their draws");
  for (const auto& [seat, token] : tallied) tallies_[seat] += tally_of({&token, 1}, false);
  if (options_.speculation == Speculation::kMtp) predict(plan, result);
  spoil_rejected(plan, result);
  return previous_ = result;
}

void FakeDevice::take_seats(const StepPlan& plan) {
  for (const auto& [seat, prompt_length, history] : plan.histories) {
    const std::span tokens(history);
    tallies_[seat] = tally_of(tokens.first(prompt_length), true) +
                     tally_of(tokens.subspan(prompt_length), false);
  }
  for (const StepRules& rules : plan.rules) {
    if (!rules.untallied.empty()) tallies_.at(rules.seat) += tally_of(rules.untallied, false);
  }
}

// A proposal after a rejected draft is never used, and so may be made of anything.
void FakeDevice::predict(const StepPlan& plan, StepResult& result) {
  for (size_t group = 0; group < slots_.size(); ++group) {
    for (const StepSequence& sequence : plan.sequences) {
      for (int i = 0; i < std::ssize(sequence.tokens); ++i) {
        const bool last = i + 1 == std::ssize(sequence.tokens);
        slot(sequence, group, sequence.position + i).successor =
            last ? sequence.next.value_or(-1) : sequence.tokens[i + 1];
      }
    }
    for (size_t i = 0; i < plan.draws.size(); ++i) {
      const StepSequence& sequence = plan.sequences[plan.draws[i].sequence];
      slot(sequence, group, sequence.position + plan.draws[i].offset).successor =
          result.tokens[i].id;
    }
    for (const StepSequence& sequence : plan.sequences) {
      const int end =
          sequence.position + static_cast<int>(sequence.tokens.size()) - sequence.drafts;
      for (int i = first_visible(sequence.position, options_.groups[group].window); i + 1 < end;
           ++i) {
        require(slot(sequence, group, i).successor == slot(sequence, group, i + 1).token,
                "the predictor reads rows that were made of this sequence's tokens");
      }
    }
  }
  for (const ScoredToken& token : result.tokens) {
    result.proposals.push_back(by_habit(token.id, options_.vocab_size));
  }
}

// The slots from a wrong draft on must be written again before they are read.
void FakeDevice::spoil_rejected(const StepPlan& plan, const StepResult& result) {
  for (size_t i = 0; i < plan.draws.size(); ++i) {
    const StepSequence& sequence = plan.sequences[plan.draws[i].sequence];
    const int next = plan.draws[i].offset + 1;
    if (next > sequence.drafts || sequence.tokens[next] == result.tokens[i].id) continue;
    for (size_t group = 0; group < slots_.size(); ++group) {
      for (int at = next; at <= sequence.drafts; ++at) {
        slot(sequence, group, sequence.position + at).written = false;
      }
    }
  }
}

FakeDevice::Slot& FakeDevice::slot(const StepSequence& sequence, size_t group, int position) {
  const PageTable& table = sequence.tables.at(group);
  const PageId page = table.pages.at(position / kPageTokens - table.first);
  return slots_[group].at(page * kPageTokens + position % kPageTokens);
}

TokenId FakeDevice::resolve(TokenId token) const {
  return token >= 0 ? token : previous_.tokens.at(fed_token(token)).id;
}

void FakeDevice::write(const StepSequence& sequence) {
  for (size_t group = 0; group < slots_.size(); ++group) {
    int position = sequence.position;
    for (const TokenId token : sequence.tokens) {
      const bool chained = first_visible(position, options_.groups[group].window) < position;
      const uint64_t before = chained ? slot(sequence, group, position - 1).prefix : group;
      Slot& target = slot(sequence, group, position);
      if (position % kPageTokens == 0) std::fill_n(&target, kPageTokens, Slot{});
      require(!target.written, "only a rejected draft's slot is written again in its page");
      const bool stepped =
          sequence.state && position >= sequence.position + sequence.state->scanned;
      target = {resolve(token), mix(before, cached(resolve(token), stepped)), true};
      ++position;
    }
  }
}

std::vector<uint64_t> FakeDevice::recur(const StepSequence& sequence) {
  require(sequence.state.has_value() == states_.has_value(), "just recurrent layers have states");
  if (!states_) return std::vector<uint64_t>(sequence.tokens.size());
  std::vector<TokenId> tokens = sequence.tokens;
  for (TokenId& token : tokens) token = resolve(token);
  return states_->run(sequence, tokens);
}

uint64_t FakeDevice::read(const StepSequence& sequence, int offset) {
  require(offset >= 0 && offset < std::ssize(sequence.tokens), "a draw has a token");
  const int position = sequence.position + offset;
  uint64_t seen = position;
  for (size_t group = 0; group < slots_.size(); ++group) {
    for (int i = first_visible(position, options_.groups[group].window); i <= position; ++i) {
      const Slot& held = slot(sequence, group, i);
      require(held.written, "a visible slot has been written");
      seen = mix(mix(seen, held.token), held.prefix);
    }
  }
  return seen;
}

RequestUpdate answer_alone(const Request& request, const SchedulerOptions& options) {
  RequestUpdate answer{.id = request.id, .finish = Finish::kLength};
  PlainSequence sequence(options);
  for (const TokenId token : request.prompt) {
    if (request.score_prompt && request.output.empty() && sequence.length() > 0) {
      answer.prompt.push_back(sequence.draw({.forced = token, .logprobs = request.logprobs}));
    }
    sequence.push(token, true);
  }
  for (const TokenId token : request.output) sequence.push(token, false);
  const LogitRules& given = request.rules;
  const bool penalised = Penalties{given.repetition_penalty, given.frequency_penalty,
                                   given.presence_penalty} != Penalties{};
  const auto stops = [&](TokenId id) { return std::ranges::count(request.stop_ids, id) > 0; };
  const bool constrained = !request.grammar.empty();
  FakeGrammar grammar(options.vocab_size, request.output);
  std::vector<uint32_t> mask(mask_size(options.vocab_size));
  for (int length = static_cast<int>(request.output.size());
       sequence.length() < options.max_model_len && length < request.max_tokens; ++length) {
    if (const Status open = constrained ? grammar.fill(mask) : Status(); !open) {
      answer.finish = grammar.finished() ? std::optional(Finish::kStop) : std::nullopt;
      if (!answer.finish) answer.error = open.error();
      break;
    }
    FakeRules rules{.tally = penalised ? sequence.tally(request.prompt.size()) : 0};
    rules.allows = [&](TokenId id) {
      return (!constrained || grammar.allows(id)) && (length >= given.min_tokens || !stops(id));
    };
    const ScoredToken token =
        sequence.draw({.sampling = request.sampling, .logprobs = request.logprobs}, rules);
    answer.output.push_back(token);
    sequence.push(token.id, false);
    if (constrained) grammar.accept(token.id);
    if (stops(token.id)) {
      answer.finish = Finish::kStop;
      break;
    }
  }
  return answer;
}

void append(RequestUpdate& total, const RequestUpdate& update) {
  require(!total.last(), "no update follows the last");
  require(total.output.empty() || update.prompt.empty(), "scores precede the output");
  total.id = update.id;
  total.prompt.insert(total.prompt.end(), update.prompt.begin(), update.prompt.end());
  total.output.insert(total.output.end(), update.output.begin(), update.output.end());
  total.finish = update.finish;
  total.error = update.error;
}

void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(std::string("violated: ") + what);
}

}  // namespace lockstep
