#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"
#include "base/range.h"
#include "base/sampling.h"

namespace lockstep {

// In a mask of this many words, token t is allowed if bit t % 32 of word t / 32 is set.
constexpr int mask_size(int vocab_size) { return ceil_div(vocab_size, 32); }

// Follows one sequence's output through its grammar. A stop id is allowed only where the output may
// end.
class TokenFilter {
 public:
  virtual ~TokenFilter() = default;

  // False if the token is not allowed.
  virtual bool accept(TokenId token) = 0;
  // Writes the mask of what may come next. Fails if nothing may.
  virtual Status fill(std::span<uint32_t> mask) = 0;
  // The output is whole, and nothing but a stop id could follow.
  virtual bool finished() = 0;

  // As accept(), for a token that may yet be taken back.
  virtual bool suppose(TokenId token) = 0;
  // Keeps the first `count` supposed tokens. It is as if the others had never come.
  virtual void settle(int count) = 0;
  // False once supposing has proved too costly to go on with.
  virtual bool worth_supposing() const = 0;
};

}  // namespace lockstep
