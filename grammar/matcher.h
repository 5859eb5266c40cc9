#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/request.h"

namespace lockstep::grammar {

// A grammar made ready for one vocabulary. Any number of matchers, on any threads, may share it.
struct Compiled;

// Token t is allowed if bit t % 32 of word t / 32 is set.
constexpr int mask_words(int vocab_size) { return (vocab_size + 31) / 32; }

// Thread-safe. Nothing here throws or logs, and no error quotes a client's text.
class Compiler {
 public:
  // `vocab_size` is the model's, and may differ from tokens.size(). This sorts the vocabulary,
  // which takes about a tenth of a second.
  Compiler(const TokenBytes& tokens, int vocab_size);
  ~Compiler();

  // Takes a Request::grammar. Slow, unless it is among those used last, which are kept.
  Result<std::shared_ptr<const Compiled>> compile(const std::string& grammar);
  // What is kept of it, or null. Never waits for a compilation.
  std::shared_ptr<const Compiled> find(const std::string& grammar);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Follows one sequence's output, on one thread at a time. It may outlive the Compiler. Its answers
// depend only on the grammar, the stop ids and the tokens accepted.
class Matcher {
 public:
  // A stop id is allowed where the output may end, and nowhere else, even if it has bytes.
  Matcher(std::shared_ptr<const Compiled> grammar, std::vector<TokenId> stop_ids);
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  // False, with nothing changed, if the token is not allowed. Nothing is allowed after a stop id.
  bool accept(TokenId token);

  // Writes all mask_words(vocab_size) words; bits past vocab_size are clear. Fails if no token is
  // allowed: the output is finished() and there is no stop id, or the vocabulary cannot spell what
  // must come next, or the grammar has become too costly to follow.
  Status fill(std::span<uint32_t> mask);

  // The output so far is a whole sentence of the grammar.
  bool may_end() const;
  // It may end, and nothing but a stop id can follow. Costs a mask when it may end.
  bool finished();

  // As accept(), for a guess. settle() must come before the next accept().
  bool suppose(TokenId token);
  // Keeps the first `count` supposed tokens. The others are taken back, with the steps they cost.
  void settle(int count);
  // False once guesses that were taken back have cost more than their tokens would have earned.
  bool worth_supposing() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::grammar
