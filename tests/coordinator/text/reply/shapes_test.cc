#include "coordinator/text/reply/shapes.h"

#include <random>

#include "grammar/matcher.h"
#include "tests/coordinator/text/reply/formats.h"
#include "tests/coordinator/text/reply/whole_reply.h"
#include "tests/support/results.h"

namespace lockstep::reply {
namespace {

using enum CallSyntax;
using testing::HasSubstr;

// Draws sentences of a grammar, from a vocabulary that is rich in markers.
class Sampler {
 public:
  Sampler() : tokens_(vocabulary()), compiler_(tokens_, static_cast<int>(tokens_.size())) {}

  std::string draw(const std::string& made) {
    grammar::Matcher matcher(must(compiler_.compile(made)), {0});
    std::string text;
    while (true) {
      const auto id = static_cast<TokenId>(random_() % tokens_.size());
      // No escape is tried that could make half of a surrogate pair.
      if (text.ends_with('\\') && tokens_[id] == "u") continue;
      if (!matcher.accept(id)) continue;
      if (id == 0) return text;
      text += tokens_[id];
    }
  }

 private:
  static TokenBytes vocabulary() {
    TokenBytes tokens = {"", "\n", "é", "｜", "▁", "<think>", "</think>", "[THINK]", "[/THINK]"};
    for (const char* marker :
         {"<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<arg_key>", "</arg_value>",
          "</arg_value>\n", "</parameter>", "\n</parameter>\n", "<parameter=", "</function>",
          "</｜DSML｜parameter>", "</｜DSML｜parameter>\n", "</｜DSML｜invoke>", "null",
          "]<]minimax[>[", "</mm:think>"}) {
      tokens.insert(tokens.end(), 3, marker);
    }
    for (char byte = ' '; byte <= '~'; ++byte) tokens.emplace_back(1, byte);
    tokens.insert(tokens.end(), 8, "\"");
    return tokens;
  }

  TokenBytes tokens_;
  grammar::Compiler compiler_;
  std::mt19937 random_{3};
};

void expect_valid_calls(const Whole& whole) {
  ASSERT_FALSE(whole.unfinished);
  EXPECT_EQ(whole.all.content, "");
  ASSERT_FALSE(whole.all.calls.empty());
  for (const CallDelta& call : whole.all.calls) {
    if (call.name == "g") continue;
    const Json arguments = Json::parse(call.arguments);
    EXPECT_EQ(call.name, "f");
    EXPECT_TRUE(arguments.at("s").is_string());
    EXPECT_TRUE(arguments.value("n", Json(0)).is_number());
    EXPECT_TRUE(arguments.value("b", Json(true)).is_boolean());
    EXPECT_TRUE(arguments.value("l", Json::array()).is_array());
  }
}

TEST(ReplyShapes, AllowOnlyWhatTheParserParses) {
  Sampler sampler;
  for (const CallSyntax syntax :
       {kHermes, kQwenXml, kLlama3, kMistralArray, kMistralArgs, kDeepSeekV3, kDeepSeekV31,
        kDeepSeekV32, kGlm45, kGlm47, kDeepSeekV4, kMiniMaxM3}) {
    const std::pair<Start, ForcedCalls> ways[] = {{Start::kUndecided, {}},
                                                  {Start::kReasoning, {.name = "f"}},
                                                  {Start::kContent, {.parallel = false}}};
    size_t most = 0;
    for (const auto& [start, forced] : ways) {
      const Format format = format_of(syntax, start);
      const std::string made = must(grammar::make(must(forced_calls(format, forced))));
      for (int round = 0; round < 8; ++round) {
        const std::string text = sampler.draw(made);
        SCOPED_TRACE(text);
        const Whole whole = parse(format, text, 3);
        ASSERT_NO_FATAL_FAILURE(expect_valid_calls(whole));
        EXPECT_TRUE(!forced.name || whole.all.calls[0].name == "f");
        EXPECT_TRUE(start == Start::kUndecided || whole.all.calls.size() == 1);
        most = std::max(most, whole.all.calls.size());
      }
    }
    EXPECT_EQ(most > 1, syntax != kLlama3);
  }
}

TEST(ReplyShapes, MarkWhatIsNotAStringAsDeepSeekDoes) {
  const Format format = format_of(kDeepSeekV32, Start::kContent);
  const std::string made = must(grammar::make(must(forced_calls(format, {.name = "f"}))));
  Sampler sampler;
  std::string texts;
  for (int round = 0; round < 200; ++round) texts += sampler.draw(made);
  EXPECT_THAT(texts, HasSubstr(R"(name="n" string="false")"));
  EXPECT_THAT(texts, testing::Not(HasSubstr(R"(name="n" string="true")")));
}

TEST(ReplyShapes, NestElementsAsTheParserReadsThem) {
  Format format = format_of(kMiniMaxM3, Start::kContent);
  format.tools = kNestedTools;
  const std::string made = must(grammar::make(must(forced_calls(format, {.name = "f"}))));
  Sampler sampler;
  for (int round = 0; round < 12; ++round) {
    const std::string text = sampler.draw(made);
    SCOPED_TRACE(text);
    const Json arguments = Json::parse(parse(format, text, 3).all.calls.at(0).arguments);
    const Json* node = &arguments.at("tree");
    while (!node->value("below", Json()).empty()) node = &node->at("below").at(0);
    EXPECT_EQ(node->at("id"), "12");
    EXPECT_TRUE(arguments.at("pair").at(0).is_string() && arguments.at("pair").at(1).is_number());
    EXPECT_EQ(arguments.at("box").dump(), R"({"item":"7"})");
    EXPECT_TRUE(arguments.at("map").is_object());
    for (const Json& value : arguments.at("map")) EXPECT_TRUE(value == "1" || value == "2");
  }
}

TEST(ReplyShapes, PutStructuredContentOrCallsAfterReasoning) {
  Sampler sampler;
  Format format = format_of(kHermes);
  format.structured = true;
  const std::string made = must(grammar::make(
      structured_content(format, grammar::json(R"({"type": "string", "maxLength": 40})"))));
  int reasoned = 0;
  int answered = 0;
  for (int round = 0; round < 60; ++round) {
    const Whole whole = parse(format, sampler.draw(made));
    reasoned += !whole.all.reasoning.empty();
    if (whole.all.calls.empty()) {
      answered += Json::parse(whole.all.content).is_string();
    } else {
      expect_valid_calls(whole);
    }
  }
  EXPECT_GT(reasoned, 0);
  EXPECT_GT(answered, 0);
  EXPECT_THAT(error_of(forced_calls(format, {.name = "h"})), HasSubstr("not among the tools"));
  EXPECT_THAT(error_of(forced_calls(format_of(kNone), {})), HasSubstr("--tool-call-parser"));
}

}  // namespace
}  // namespace lockstep::reply
