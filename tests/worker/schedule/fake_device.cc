#include "tests/worker/schedule/fake_device.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace lockstep {
namespace {

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ (value + 0x9e3779b97f4a7c15)) * 0xd6e8feb86659fd93;
  return state ^ (state >> 32);
}

ScoredToken token_from(uint64_t seen, const StepDraw& draw, int vocab_size) {
  const auto drawn = static_cast<TokenId>(mix(seen, draw.sampling.seed) % vocab_size);
  ScoredToken token{.id = draw.forced.value_or(drawn)};
  if (draw.logprobs) {
    token.logprob = -static_cast<float>(mix(seen, token.id) >> 40);
    token.top.resize(*draw.logprobs);
  }
  return token;
}

// A sequence with one unpaged cache for each group.
class PlainSequence {
 public:
  explicit PlainSequence(const SchedulerOptions& options)
      : options_(options), prefixes_(options.groups.size()) {}

  int length() const { return static_cast<int>(tokens_.size()); }

  void push(TokenId token) {
    for (size_t group = 0; group < prefixes_.size(); ++group) {
      const bool chained = first_visible(length(), options_.groups[group].window) < length();
      prefixes_[group].push_back(mix(chained ? prefixes_[group].back() : group, token));
    }
    tokens_.push_back(token);
  }

  ScoredToken draw(const StepDraw& draw) const {
    uint64_t seen = length() - 1;
    for (size_t group = 0; group < prefixes_.size(); ++group) {
      for (int i = first_visible(length() - 1, options_.groups[group].window); i < length(); ++i) {
        seen = mix(mix(seen, tokens_[i]), prefixes_[group][i]);
      }
    }
    return token_from(seen, draw, options_.vocab_size);
  }

 private:
  const SchedulerOptions& options_;
  std::vector<TokenId> tokens_;
  std::vector<std::vector<uint64_t>> prefixes_;
};

}  // namespace

FakeDevice::FakeDevice(SchedulerOptions options) : options_(std::move(options)) {
  for (const CacheGroup& group : options_.groups) slots_.emplace_back(group.pages * kPageTokens);
}

// As on a real device, every token is written before any is read.
StepResult FakeDevice::run(const StepPlan& plan) {
  for (const StepSequence& sequence : plan.sequences) write(sequence);
  StepResult result;
  std::pair last{-1, -1};
  for (const StepDraw& next : plan.draws) {
    const std::pair place{next.sequence, next.offset};
    require(std::exchange(last, place) < place, "draws are in token order, at most one a token");
    result.tokens.push_back(draw(plan.sequences.at(next.sequence), next));
  }
  return previous_ = result;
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
      require(!target.written, "a slot is written once between allocations of its page");
      target = {resolve(token), mix(before, resolve(token)), true};
      ++position;
    }
  }
}

ScoredToken FakeDevice::draw(const StepSequence& sequence, const StepDraw& draw) {
  require(draw.offset >= 0 && draw.offset < std::ssize(sequence.tokens), "a draw has a token");
  const int position = sequence.position + draw.offset;
  uint64_t seen = position;
  for (size_t group = 0; group < slots_.size(); ++group) {
    for (int i = first_visible(position, options_.groups[group].window); i <= position; ++i) {
      const Slot& read = slot(sequence, group, i);
      require(read.written, "a visible slot has been written");
      seen = mix(mix(seen, read.token), read.prefix);
    }
  }
  return token_from(seen, draw, options_.vocab_size);
}

RequestUpdate answer_alone(const Request& request, const SchedulerOptions& options) {
  RequestUpdate answer{.id = request.id, .finish = Finish::kLength};
  PlainSequence sequence(options);
  for (const TokenId token : request.prompt) {
    if (request.score_prompt && request.output.empty() && sequence.length() > 0) {
      answer.prompt.push_back(sequence.draw({.forced = token, .logprobs = request.logprobs}));
    }
    sequence.push(token);
  }
  for (const TokenId token : request.output) sequence.push(token);
  while (sequence.length() < options.max_model_len &&
         sequence.length() - std::ssize(request.prompt) < request.max_tokens) {
    const ScoredToken token =
        sequence.draw({.sampling = request.sampling, .logprobs = request.logprobs});
    answer.output.push_back(token);
    sequence.push(token.id);
    if (std::count(request.stop_ids.begin(), request.stop_ids.end(), token.id) > 0) {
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
