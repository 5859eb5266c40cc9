#include "grammar/matcher.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "grammar/library.h"
#include "grammar/limits.h"

namespace lockstep::grammar {

struct Compiled {
  xgrammar::CompiledGrammar grammar;
  int vocab_size = 0;
};

namespace {

// Accepting takes few steps unless the grammar is ambiguous, and then they are slow ones.
constexpr int kAcceptStepPrice = 10;

// It is told of no stop ids, since each request has its own.
xgrammar::TokenizerInfo describe(const TokenBytes& tokens, int vocab_size) {
  TokenBytes fitted = tokens;
  fitted.resize(vocab_size);
  for (std::string& token : fitted) {
    if (token.find(kEndByte) != std::string::npos) token.clear();
  }
  return {fitted, xgrammar::VocabType::RAW, vocab_size, std::vector<int32_t>{}};
}

}  // namespace

struct Compiler::State {
  struct Entry {
    std::string grammar;
    Result<std::shared_ptr<const Compiled>> compiled;  // a refusal was costly too
    size_t bytes = 0;
  };

  explicit State(xgrammar::TokenizerInfo tokens) : vocabulary(std::move(tokens)) {}

  // Null if it is not kept. The caller holds `mutex`, as for `keep`.
  const Entry* touch(const std::string& grammar) {
    const auto found = index.find(grammar);
    if (found == index.end()) return nullptr;
    entries.splice(entries.begin(), entries, found->second);
    return &entries.front();
  }

  void keep(Entry entry) {
    if (touch(entry.grammar)) return;
    bytes += entry.bytes;
    entries.push_front(std::move(entry));
    index[entries.front().grammar] = entries.begin();
    while (bytes > kCacheBytes && entries.size() > 1) {
      bytes -= entries.back().bytes;
      index.erase(entries.back().grammar);
      entries.pop_back();
    }
  }

  const xgrammar::TokenizerInfo vocabulary;
  std::mutex mutex;
  std::list<Entry> entries;  // the last used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index;
  size_t bytes = 0;
};

Compiler::Compiler(const TokenBytes& tokens, int vocab_size)
    : state_(std::make_unique<State>(describe(tokens, vocab_size))) {}

Compiler::~Compiler() = default;

Result<std::shared_ptr<const Compiled>> Compiler::compile(const std::string& grammar) {
  {
    const std::lock_guard lock(state_->mutex);
    if (const auto* kept = state_->touch(grammar)) return kept->compiled;
  }
  State::Entry entry{.grammar = grammar, .bytes = grammar.size() + sizeof(State::Entry)};
  int64_t budget = kMaxCompileSteps;
  const Status status = run_within(budget, "compile", [&] {
    // XGrammar's own cache shares work between grammars, so a grammar's cost, and with it whether
    // it is refused, would depend on those before it.
    xgrammar::GrammarCompiler compiler(state_->vocabulary, /*max_threads=*/1,
                                       /*cache_enabled=*/false);
    const auto compiled = compiler.CompileGrammar(grammar, "root");
    entry.bytes += compiled.MemorySizeBytes();
    entry.compiled =
        std::make_shared<const Compiled>(Compiled{compiled, state_->vocabulary.GetVocabSize()});
  });
  if (!status) entry.compiled = Failure(status.error());
  auto result = entry.compiled;
  const std::lock_guard lock(state_->mutex);
  state_->keep(std::move(entry));
  return result;
}

std::shared_ptr<const Compiled> Compiler::find(const std::string& grammar) {
  const std::lock_guard lock(state_->mutex);
  const auto* kept = state_->touch(grammar);
  return kept ? kept->compiled.value_or(nullptr) : nullptr;
}

namespace {

// All that a matcher knows of its place, beside XGrammar's own state.
struct Standing {
  std::vector<uint32_t> next;  // the tokens that may follow, but for stop ids
  bool looked = false;
  bool complete = false;
  bool stopped = false;
  int64_t budget = kMaxMatchSteps;
  Status health;
};

}  // namespace

struct Matcher::State : Standing {
  // How things stood before a supposed token.
  struct Mark {
    Standing standing;
    size_t taken = 0;
  };

  void follow(const std::function<void()>& work, int step_price = 1) {
    if (!health) return;
    int64_t steps = budget / step_price;
    health = run_within(steps, "follow", work);
    budget = steps * step_price;
  }

  void look_for_end() {
    complete = false;
    follow([&] {
      if (!matcher->AcceptString({kEndByte})) return;
      complete = matcher->IsCompleted();
      matcher->Rollback(1);
    });
  }

  // Brings `next` up to date, at most once for each token, so that asking costs no more steps.
  void look_ahead() {
    if (std::exchange(looked, true)) return;
    int64_t words = std::ssize(next);
    DLTensor tensor{.data = next.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    follow([&] { matcher->FillNextTokenBitmask(&tensor); });
    if (vocab_size % 32 != 0) next.back() &= (1U << (vocab_size % 32)) - 1;
    for (const TokenId id : stop_ids) next[id / 32] &= ~(1U << (id % 32));
  }

  // Work that ran out of steps has left XGrammar's state unusable, so that is made again. The
  // tokens have been followed within the budget before.
  void rewind(Mark mark) {
    const bool broken = !health;
    const int undone = static_cast<int>(taken.size() - mark.taken);
    wasteful |= broken || budget < mark.standing.budget - kMatchStepsPerToken;
    taken.resize(mark.taken);
    static_cast<Standing&>(*this) = std::move(mark.standing);
    if (!health) return;
    int64_t unlimited = INT64_MAX;
    health = run_within(unlimited, "follow", [&] {
      if (!broken) return matcher->Rollback(undone);
      matcher.emplace(grammar->grammar);
      for (const TokenId token : taken) matcher->AcceptToken(token);
    });
  }

  std::shared_ptr<const Compiled> grammar;
  int vocab_size = 0;
  std::vector<TokenId> stop_ids;
  std::optional<xgrammar::GrammarMatcher> matcher;
  std::vector<TokenId> taken;  // by `matcher`
  std::vector<Mark> marks;
  bool wasteful = false;
};

Matcher::Matcher(std::shared_ptr<const Compiled> grammar, std::vector<TokenId> stop_ids)
    : state_(std::make_unique<State>()) {
  State& s = *state_;
  s.grammar = std::move(grammar);
  s.vocab_size = s.grammar->vocab_size;
  s.stop_ids = std::move(stop_ids);
  std::erase_if(s.stop_ids, [&](TokenId id) { return id < 0 || id >= s.vocab_size; });
  s.next.resize(mask_words(s.vocab_size));
  s.follow([&] { s.matcher.emplace(s.grammar->grammar); });
  s.look_for_end();
}

Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

bool Matcher::accept(TokenId token) {
  State& s = *state_;
  if (s.stopped) return false;
  if (std::ranges::count(s.stop_ids, token) > 0) {
    s.stopped = may_end();
    return s.stopped;
  }
  bool accepted = false;
  s.follow([&] { accepted = s.matcher->AcceptToken(token); }, kAcceptStepPrice);
  if (accepted) {
    s.taken.push_back(token);
    s.looked = false;
    s.budget = std::min(s.budget + kMatchStepsPerToken, kMaxMatchSteps);
    s.look_for_end();
  }
  // A token that spent the budget was not refused. The next mask gives the true cause.
  return accepted || !s.health;
}

Status Matcher::fill(std::span<uint32_t> mask) {
  State& s = *state_;
  LS_CHECK(mask.size() >= s.next.size());
  if (s.stopped) return invalid("the output has already ended");
  s.look_ahead();
  LS_TRY(s.health);
  std::ranges::copy(s.next, mask.begin());
  if (may_end() && !s.stop_ids.empty()) {
    for (const TokenId id : s.stop_ids) mask[id / 32] |= 1U << (id % 32);
  } else if (std::ranges::all_of(s.next, std::logical_not())) {
    return invalid("the model has no token with which the grammar can go on");
  }
  return {};
}

bool Matcher::may_end() const { return state_->health && state_->complete; }

bool Matcher::finished() {
  if (state_->stopped) return true;
  if (!may_end()) return false;
  state_->look_ahead();
  return state_->health && std::ranges::all_of(state_->next, std::logical_not());
}

bool Matcher::suppose(TokenId token) {
  State& s = *state_;
  State::Mark mark{static_cast<const Standing&>(s), s.taken.size()};
  if (!accept(token)) {
    s.budget = mark.standing.budget;
    return false;
  }
  s.marks.push_back(std::move(mark));
  return true;
}

void Matcher::settle(int count) {
  State& s = *state_;
  if (count < std::ssize(s.marks)) s.rewind(std::move(s.marks[count]));
  s.marks.clear();
}

bool Matcher::worth_supposing() const { return !state_->wasteful; }

}  // namespace lockstep::grammar
