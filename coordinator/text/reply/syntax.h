#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/sampling.h"

namespace lockstep {

class Tokenizer;
struct ChatText;

namespace reply {

// How a model writes a tool call. docs/tools.md shows each.
enum class CallSyntax {
  kNone,
  kHermes,
  kQwenXml,
  kLlama3,
  kMistralArray,
  kMistralArgs,
  kDeepSeekV3,
  kDeepSeekV31,
  kDeepSeekV32,
  kGlm45,
  kGlm47,  // kGlm45 without line breaks
  kDeepSeekV4,
  kMiniMaxM3,
};

enum class ReasoningSyntax { kNone, kThink, kMistral, kMiniMax };

struct Syntax {
  CallSyntax calls = CallSyntax::kNone;
  ReasoningSyntax reasoning = ReasoningSyntax::kNone;

  bool operator==(const Syntax&) const = default;
};

// The flags are the values of --tool-call-parser and --reasoning-parser: one of vLLM's names,
// "none", or else "auto" or empty, which go by `chat_template`, the template's text.
Result<Syntax> choose_syntax(std::string_view chat_template, std::string_view tool_call_parser = {},
                             std::string_view reasoning_parser = {});

// The special tokens that are markers of the syntax, ascending. They must reach the parser
// (DecodeOptions::keep), and a grammar must see their bytes.
std::vector<TokenId> marker_tokens(Syntax syntax, const Tokenizer& tokenizer);

// An id in the form that the syntax's templates accept back, made of 64 random bits: nine letters
// and digits for Mistral, and otherwise "call_" and 16 hexadecimal digits.
std::string call_id(CallSyntax syntax, uint64_t random);

// Where a prompt leaves the model.
enum class Start {
  kUndecided,  // it may begin with reasoning
  kReasoning,  // inside an open <think>
  kContent,    // past its reasoning
};

// `continued`: the prompt ends inside its last message (continue_final_message).
Start find_start(ReasoningSyntax syntax, const ChatText& prompt, bool continued);

}  // namespace reply
}  // namespace lockstep
