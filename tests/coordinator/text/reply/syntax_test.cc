#include "coordinator/text/reply/syntax.h"

#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer/spec.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "tests/coordinator/text/reply/formats.h"
#include "tests/support/results.h"

namespace lockstep::reply {
namespace {

using enum CallSyntax;
using testing::HasSubstr;

TEST(ReplySyntax, GoesByTheFlagsAndThenTheTemplate) {
  const std::string_view qwen = "<tool_call> </think>";
  EXPECT_EQ(must(choose_syntax(qwen)), (Syntax{kHermes, ReasoningSyntax::kThink}));
  EXPECT_EQ(must(choose_syntax(qwen, "glm45", "none")), Syntax{kGlm45});
  EXPECT_EQ(must(choose_syntax("", "auto", "mistral")), (Syntax{kNone, ReasoningSyntax::kMistral}));
  EXPECT_EQ(must(choose_syntax("[TOOL_CALLS] [ARGS]", "mistral")), Syntax{kMistralArgs});
  EXPECT_EQ(must(choose_syntax("]<]minimax[>[ <tool_call> <mm:think>")),
            format_of(kMiniMaxM3).syntax);
  EXPECT_EQ(must(choose_syntax("", "deepseek_v4", "deepseek_v4")), format_of(kDeepSeekV4).syntax);
  EXPECT_THAT(error_of(choose_syntax("", "pythonic")), HasSubstr("auto, none, hermes"));
  EXPECT_THAT(call_id(kMistralArray, 7), testing::MatchesRegex("[a-zA-Z0-9]{9}"));
  EXPECT_EQ(call_id(kHermes, 255), "call_00000000000000ff");
}

TEST(ReplySyntax, KeepsItsMarkersWhenSpecialTokensAreSkipped) {
  TokenizerSpec spec;
  spec.model.tokens = {"a"};
  spec.decoder = {bpe::Fuse{}};
  for (const char* token : {"[INST]", "[TOOL_CALLS]", "[ARGS]", "[/THINK]", "</s>"}) {
    spec.added_tokens.push_back({.content = token, .special = true});
  }
  const Tokenizer tokenizer = must(Tokenizer::create(std::move(spec)));
  const DecodeOptions options{true, marker_tokens(format_of(kMistralArgs).syntax, tokenizer)};
  EXPECT_EQ(tokenizer.decode(std::vector{0, 1, 2, 3, 4, 5}, options),
            "a[TOOL_CALLS][ARGS][/THINK]");
}

TEST(ReplySyntax, FindsWhereAPromptLeavesTheModel) {
  // The client wrote `asked`, and `written` if its last message is continued.
  const auto start = [](const std::string& asked, const std::string& own,
                        const std::string& written) {
    ChatText prompt{asked + own + written, {{0, asked.size()}}};
    if (!written.empty()) prompt.client.push_back({asked.size() + own.size(), prompt.text.size()});
    return find_start(ReasoningSyntax::kThink, prompt, !written.empty());
  };
  EXPECT_EQ(start("<think>", "A:\n", ""), Start::kUndecided);
  EXPECT_EQ(start("</think>", "A:<think>\n", ""), Start::kReasoning);
  EXPECT_EQ(start("a", "A:<think>\n\n</think>\n\n", ""), Start::kContent);
  EXPECT_EQ(start("<think>", "A:", "b"), Start::kContent);
  EXPECT_EQ(start("a", "A:", "<think>b"), Start::kReasoning);
  EXPECT_EQ(start("a", "A:<think>", "b</think>c"), Start::kContent);
}

}  // namespace
}  // namespace lockstep::reply
