#include "tests/worker/schedule/harness.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/range.h"
#include "tests/worker/schedule/fake_grammar.h"
#include "worker/schedule/rule_limits.h"

namespace lockstep {
namespace {

bool starts_with(const std::vector<ScoredToken>& all, const std::vector<ScoredToken>& start) {
  return start.size() <= all.size() && std::equal(start.begin(), start.end(), all.begin());
}

// Adds one to `uses` for each table of `plan` that names a page of `group`.
void count_uses(const StepPlan& plan, size_t group, std::vector<int>& uses) {
  for (const StepSequence& sequence : plan.sequences) {
    for (const PageId page : sequence.tables[group].pages) ++uses.at(page);
  }
}

}  // namespace

Harness::Harness(const SchedulerOptions& options)
    : options_(options), scheduler_(std::make_unique<Scheduler>(options)), device_(options) {}

// A plan names no requests, so each is tagged with a choice index, which the fake device ignores.
void Harness::submit(const Request& request) {
  Request tagged = request;
  tagged.sampling.choice = static_cast<uint32_t>(request.id);
  std::unique_ptr<TokenFilter> filter;
  if (!request.grammar.empty()) {
    filter = std::make_unique<FakeGrammar>(options_.vocab_size, request.output);
  }
  const Status status = scheduler_->submit(std::move(tagged), std::move(filter));
  require(status.has_value(), status ? "" : status.error().message.c_str());

  const int prompt = static_cast<int>(request.prompt.size());
  const int output = static_cast<int>(request.output.size());
  Client& client = clients_[request.id];
  client.request = request;
  client.expected = answer_alone(request, options_);
  client.scores_left = static_cast<int>(client.expected.prompt.size());
  client.max_length = prompt + std::min(request.max_tokens, options_.max_model_len - prompt);
  client.draws_left = client.max_length - prompt - output;
  if (options_.prefix_caching && client.scores_left == 0) {
    client.reusable = std::min(prompt, prompt + output - 1);
  }
  check_gauges();
}

void Harness::cancel(RequestId id) {
  scheduler_->cancel(id);
  clients_.erase(id);
  check_gauges();
}

void Harness::fail_over() {
  scheduler_ = std::make_unique<Scheduler>(options_);
  device_ = FakeDevice(options_);
  in_flight_.clear();
  for (auto& [id, client] : std::exchange(clients_, {})) {
    for (const ScoredToken& token : client.received.output)
      client.request.output.push_back(token.id);
    submit(client.request);
  }
}

std::optional<StepPlan> Harness::launch() {
  std::optional<StepPlan> plan = scheduler_->next();
  if (plan) {
    check_shape(*plan);
    check_drafts(*plan);
    check_writes(*plan);
    count_draws(*plan);
    in_flight_.push_back(*plan);
    if (in_flight_.size() == 1) supply_masks();
  }
  require(!in_flight_.empty() || clients_.empty(), "a live request makes progress");
  check_gauges();
  return plan;
}

std::vector<RequestUpdate> Harness::retire() {
  const StepPlan plan = std::move(in_flight_.at(0));
  in_flight_.pop_front();
  const std::vector<RequestUpdate> updates = scheduler_->commit(plan.id, device_.run(plan, masks_));
  if (!in_flight_.empty()) supply_masks();
  for (const RequestUpdate& update : updates) receive(update);
  check_gauges();
  return updates;
}

void Harness::supply_masks() {
  masks_ = in_flight_.front().masks() > 0 ? scheduler_->masks() : std::vector<uint32_t>();
}

bool Harness::turn(int depth) {
  if (std::ssize(in_flight_) < depth && launch()) return true;
  if (in_flight_.empty()) return false;
  retire();
  return true;
}

void Harness::drain(int depth) {
  for (int turns = 0; turn(depth); ++turns) require(turns < 1'000'000, "the work ends");
}

int Harness::serve(const Request& request) {
  submit(request);
  int cached_tokens = -1;
  while (launch()) {
    for (const RequestUpdate& update : retire()) {
      if (update.id == request.id) cached_tokens = update.cached_tokens;
    }
  }
  return cached_tokens;
}

std::vector<RequestId> Harness::live() const {
  std::vector<RequestId> ids;
  for (const auto& [id, client] : clients_) ids.push_back(id);
  return ids;
}

void Harness::check_shape(const StepPlan& plan) const {
  require(std::ssize(plan.sequences) <= options_.max_sequences, "max_sequences holds");
  int tokens = 0;
  for (const StepSequence& sequence : plan.sequences) {
    const int count = static_cast<int>(sequence.tokens.size());
    tokens += count;
    require(sequence.position + count <= options_.max_model_len, "max_model_len holds");
    for (const TokenId token : sequence.tokens) {
      require(token >= 0 || !in_flight_.empty(), "a token is fed only from a step in flight");
    }
    for (size_t group = 0; group < options_.groups.size(); ++group) {
      const PageTable& table = sequence.tables.at(group);
      const int first = first_visible(sequence.position, options_.groups[group].window);
      const int end = ceil_div(sequence.position + count, kPageTokens);
      require(table.first == first / kPageTokens && table.first + std::ssize(table.pages) == end,
              "a table covers just what the step sees");
    }
  }
  require(tokens > 0 && tokens <= options_.max_tokens, "max_tokens holds");
}

void Harness::check_drafts(const StepPlan& plan) const {
  const bool predicts = options_.speculation == Speculation::kMtp;
  for (const StepPlan& earlier : in_flight_) {
    require(!predicts && std::ranges::none_of(earlier.sequences, &StepSequence::drafts),
            "no step is planned before the drafts or proposals of the last are in");
  }
  for (const StepSequence& sequence : plan.sequences) {
    require(sequence.drafts <= options_.max_drafts, "max_drafts holds");
    require(sequence.drafts == 0 || std::ssize(sequence.tokens) == 1 + sequence.drafts,
            "drafts follow a single token");
    require(predicts || !sequence.next, "only a predictor is told the next token");
  }
  require(std::ssize(plan.rules) <= most_ruled_draws(options_.max_sequences, options_.max_tokens),
          "the rules fit their buffers");
}

void Harness::check_writes(const StepPlan& plan) const {
  if (options_.states) check_slot_uses(plan, in_flight_.empty() ? nullptr : &in_flight_.back());
  for (size_t group = 0; group < options_.groups.size(); ++group) {
    std::vector<int> uses(options_.groups[group].pages);
    std::vector<int> pinned(uses.size());
    count_uses(plan, group, uses);
    for (const StepPlan& earlier : in_flight_) count_uses(earlier, group, pinned);
    for (const StepSequence& sequence : plan.sequences) {
      const PageTable& table = sequence.tables[group];
      for (int i = sequence.position / kPageTokens - table.first; i < std::ssize(table.pages);
           ++i) {
        const bool fresh = (table.first + i) * kPageTokens >= sequence.position;
        require(uses[table.pages[i]] == 1, "a page being written is not shared");
        require(!fresh || pinned[table.pages[i]] == 0, "a step in flight pins its pages");
      }
    }
  }
}

void Harness::count_draws(const StepPlan& plan) {
  for (const StepDraw& draw : plan.draws) {
    const auto found = clients_.find(draw.sampling.choice);
    require(found != clients_.end(), "nothing is planned for a request that ended");
    const StepSequence& sequence = plan.sequences.at(draw.sequence);
    require(sequence.position + draw.offset + 1 < found->second.max_length,
            "no draw is planned past the output's end");
    if (sequence.drafts > 0 && draw.offset > 0) continue;
    int& left = draw.forced ? found->second.scores_left : found->second.draws_left;
    require(--left >= 0, "no draw or score is planned beyond those owed");
  }
}

void Harness::receive(const RequestUpdate& update) {
  const auto found = clients_.find(update.id);
  require(found != clients_.end(), "a request that ended gets no update");
  require(update.last() || !update.prompt.empty() || !update.output.empty(), "an update has news");
  Client& client = found->second;
  if (!client.cached_tokens) client.cached_tokens = update.cached_tokens;
  require(update.cached_tokens == client.cached_tokens && update.cached_tokens <= client.reusable,
          "cached_tokens is constant and possible");
  append(client.received, update);
  require(starts_with(client.expected.prompt, client.received.prompt), "scores are as if alone");
  require(starts_with(client.expected.output, client.received.output), "output is as if alone");
  if (!update.last()) return;
  require(client.received == client.expected, "the whole answer is as if alone");
  clients_.erase(found);
  ++finished_;
}

void Harness::check_gauges() const {
  const EngineStats now = stats();
  require(now.running + now.waiting == std::ssize(clients_), "a live request runs or waits");
  require(now.running <= options_.max_sequences, "at most max_sequences run");

  int64_t holders = now.running;
  for (const StepPlan& plan : in_flight_) holders += std::ssize(plan.sequences);
  const int steps = std::max<int>(1, static_cast<int>(in_flight_.size()));
  int64_t pages = 0;
  int64_t pinned = 0;
  int64_t most = 0;
  for (size_t group = 0; group < options_.groups.size(); ++group) {
    const auto [window, size] = options_.groups[group];
    std::vector<int> uses(size);
    for (const StepPlan& plan : in_flight_) count_uses(plan, group, uses);
    pages += size;
    pinned += size - std::count(uses.begin(), uses.end(), 0);
    // A step that was planned and then put off may have taken pages too.
    const int ahead = (steps + 1) * options_.max_tokens;
    most += holders * pages_to_serve(window, options_.max_model_len, ahead);
  }
  if (options_.states) {
    std::set<int> slots;
    for (const StepPlan& plan : in_flight_) {
      for (const StepSequence& sequence : plan.sequences) {
        for (const int slot : slots_of(sequence)) slots.insert(slot);
      }
    }
    pages += options_.states->slots;
    pinned += std::ssize(slots);
    most += holders * 4;  // its own, one that it resumed from, and two that it makes
  }
  require(now.pages == pages && now.pages_in_use <= pages, "the pools keep their size");
  require(now.pages_in_use >= pinned, "the pages of steps in flight are in use");
  require(now.pages_in_use <= most, "no page is leaked or kept behind a window");
}

}  // namespace lockstep
