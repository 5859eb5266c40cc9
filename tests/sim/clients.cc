#include "tests/sim/clients.h"

#include <algorithm>
#include <utility>

#include "tests/sim/family_bits.h"
#include "tests/worker/schedule/fake_device.h"

namespace lockstep::sim {
namespace {

constexpr size_t kConversations = 8;

// The fake device ignores a request's choice index, so it carries the position that kills.
bool is_poison(const Request& request) { return request.sampling.choice > 0; }

int length_of(const Request& request) {
  return static_cast<int>(request.prompt.size()) + request.max_tokens;
}

bool starts_with(const std::vector<ScoredToken>& all, const std::vector<ScoredToken>& start) {
  return start.size() <= all.size() && std::equal(start.begin(), start.end(), all.begin());
}

bool leads_to(const RequestUpdate& received, const RequestUpdate& expected) {
  if (received.finish) return received == expected;
  return starts_with(expected.prompt, received.prompt) &&
         starts_with(expected.output, received.output);
}

}  // namespace

bool is_fatal(const StepPlan& plan) {
  return std::ranges::any_of(plan.draws, [&](const StepDraw& draw) {
    const uint32_t length = plan.sequences[draw.sequence].position + draw.offset + 1;
    return !draw.forced && length == draw.sampling.choice;
  });
}

Request Clients::make_request(int context, bool poison) {
  while (!poison && !retries_.empty()) {
    Request request = std::move(retries_.front());
    retries_.pop_front();
    if (length_of(request) <= context) return request;
  }
  Timeline& dice = stage_.timeline;
  Request request{.prompt = make_prompt(context - 1)};
  const int prompt = static_cast<int>(request.prompt.size());
  request.max_tokens = dice.between(1, std::min(40, context - prompt));
  request.sampling.seed = dice.below(1 << 30);
  request.score_prompt = dice.chance(15);
  if (request.score_prompt || dice.chance(20)) request.logprobs = dice.below(3);
  if (poison) {
    request.sampling.choice = prompt + dice.below(request.max_tokens);
  } else if (request.score_prompt && dice.chance(30)) {
    request.max_tokens = 0;
  } else if (dice.chance(30)) {
    request.stop_ids = {dice.below(kVocabulary)};
  }
  return request;
}

void Clients::open(RequestId id, const Request& request) {
  require(!streams_.contains(id), "an id names one request");
  Client& client = streams_[id];
  client.request = request;
  Request alone = request;
  alone.id = id;
  const SchedulerOptions options = stage_.scenario.scheduler(kLongestContext);
  client.expected[0] = client.expected[1] = answer_alone(alone, options);
  if (!stage_.scenario.exact()) return;
  skew(alone.sampling);
  RequestUpdate& skewed = client.expected[1].emplace(answer_alone(alone, options));
  skew(skewed.prompt);
  skew(skewed.output);
}

void Clients::receive(const RequestUpdate& update) {
  const auto found = streams_.find(update.id);
  require(found != streams_.end(), "no update follows the last, or a cancel");
  Client& client = found->second;
  if (!update.error) {
    if (!client.cached_tokens) client.cached_tokens = update.cached_tokens;
    require(update.cached_tokens == client.cached_tokens, "cached_tokens does not change");
  }
  append(client.received, update);
  for (std::optional<RequestUpdate>& expected : client.expected) {
    if (expected && !leads_to(client.received, *expected)) expected.reset();
  }
  require(client.expected[0] || client.expected[1], "no token is lost, repeated or changed");
  if (!update.last()) return;
  close(client);
  streams_.erase(found);
}

std::optional<RequestId> Clients::leave() {
  if (streams_.empty()) return std::nullopt;
  const RequestId id = stage_.timeline.any_of(streams_).first;
  streams_.erase(id);
  return id;
}

void Clients::cut_off() {
  for (auto& [id, client] : std::exchange(streams_, {})) {
    if (!is_poison(client.request)) retries_.push_back(std::move(client.request));
    stage_.count("request cut off");
  }
}

bool Clients::could_continue(RequestId id, int family, int context) const {
  const Client& client = streams_.at(id);
  const bool begun = client.cached_tokens.has_value();
  // The two families may happen to agree so far, and then it is not known which one began it.
  const bool same_family = client.expected[family] && !client.expected[1 - family];
  return context >= length_of(client.request) &&
         (!begun || same_family || !stage_.scenario.exact());
}

std::vector<TokenId> Clients::make_prompt(int longest) {
  Timeline& dice = stage_.timeline;
  std::vector<TokenId> prompt;
  if (!conversations_.empty() && dice.chance(60)) {
    prompt = dice.any_of(conversations_);
    if (dice.chance(40)) prompt.resize(dice.below(std::ssize(prompt)));
  }
  for (int more = dice.between(1, 30); more > 0; --more) prompt.push_back(dice.below(kVocabulary));
  if (std::ssize(prompt) > longest) prompt.resize(dice.between(1, longest));
  return prompt;
}

void Clients::close(const Client& client) {
  const bool poison = is_poison(client.request);
  if (const std::optional<Error>& error = client.received.error) {
    if (error->code == ErrorCode::kUnavailable) return stage_.count("request found no replica");
    require(poison || stage_.scenario.faults != std::vector{Fault::kPoison},
            "a poison request takes no other with it");
    return stage_.count(poison ? "poison failed" : "request died three times");
  }
  require(!poison, "a poison request cannot finish");
  stage_.count("request finished");
  if (client.cached_tokens > 0) stage_.count("prefix hit");
  std::vector<TokenId>& conversation = conversations_.emplace_back(client.request.prompt);
  for (const ScoredToken& token : client.received.output) conversation.push_back(token.id);
  if (conversations_.size() > kConversations) conversations_.pop_front();
}

}  // namespace lockstep::sim
