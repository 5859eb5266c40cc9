#include "coordinator/text/reply/parser.h"

#include <random>

#include "tests/coordinator/text/reply/formats.h"
#include "tests/coordinator/text/reply/mutated_text.h"
#include "tests/coordinator/text/reply/whole_reply.h"

namespace lockstep::reply {
namespace {

using enum CallSyntax;

std::string hermes(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }

std::string glm(const std::string& key, const std::string& value) {
  return "<tool_call>f\n<arg_key>" + key + "</arg_key>\n<arg_value>" + value +
         "</arg_value>\n</tool_call>";
}

// Puts MiniMax's token before every tag.
std::string prefixed(std::string_view xml) {
  std::string text;
  for (const char byte : xml) text.append(byte == '<' ? "]<]minimax[>[" : "").push_back(byte);
  return text;
}

std::string minimax(const std::string& arguments) {
  return prefixed("<tool_call>\n<invoke name=\"f\">" + arguments + "</invoke>\n</tool_call>");
}

const struct {
  CallSyntax syntax;
  std::string text, expected;
  Start start = Start::kUndecided;
} kCases[] = {
    {kNone, " a <b> é\n", "| a <b> é\n|"},
    {kNone, "\n<think>\na\n\n<b\n</think>\n\n c", "a\n\n<b| c|"},
    {kNone, "a</think>b<think>c</think>", "a|b<think>c</think>|", Start::kReasoning},
    {kNone, "<think>a", "|<think>a|", Start::kContent},
    {kNone, "<think>a\n</thi", "a\n</thi||"},
    {kNone, " <thi", "| <thi|"},
    {kHermes,
     "<think><tool_call></think>Hé.\n" + hermes(R"({"name": "f", "arguments": {"s": "é"}})") +
         "\n" + hermes(R"({"name":"h"})") + "\n",
     R"(<tool_call>|Hé.|f({"s": "é"})h({}))"},
    {kHermes, hermes(R"({"name": "f", "arguments": {"s": "\"}}</tool_call>"}})") + "\nDone",
     R"(|Done|f({"s": "\"}}</tool_call>"}))"},
    {kHermes, hermes(R"({"arguments": {"n": [-1.5]}, "name": "f"})"), R"(||f({"n": [-1.5]}))"},
    {kHermes, hermes("{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}"),
     R"(||f({"s": "a\nb"}))"},
    {kHermes, "a " + hermes(R"({"arguments": {}})"), "|a " + hermes(R"({"arguments": {}})") + "|"},
    {kHermes, "Use <tool_call> or <tool_c", "|Use <tool_call> or <tool_c|"},
    {kHermes, R"(<tool_call>{"name": "f", "arg)", R"(|<tool_call>{"name": "f", "arg|)"},
    {kHermes, R"(<tool_call>{"name": "f", "arguments": {"s": "a)", R"(||f({"s": "a)!)"},
    {kHermes, R"(<tool_call>{"name": "f", "arguments": {}}</tool_)", "||f({})"},
    {kHermes, hermes(R"({"name": "f", "arguments": {'s': 1}})") + "a", "|a|f({'s': 1}}\n)!"},
    {kLlama3, R"( {"name": "f", "parameters": {"n": 1}}; {"name": "g", "parameters": {}})",
     R"(||f({"n": 1})g({}))"},
    {kLlama3, R"(a<|python_tag|>{"type": "function", "name": "h", "parameters": {}})", "|a|h({})"},
    {kLlama3, R"({"name": "Ann", "parameters": {}})", R"(|{"name": "Ann", "parameters": {}}|)"},
    {kLlama3, R"(So {"name": "f", "parameters": {}})", R"(|So {"name": "f", "parameters": {}}|)"},
    {kLlama3, "<|python_tag|>print(1)", "|<|python_tag|>print(1)|"},
    {kMistralArray,
     R"([TOOL_CALLS] [{"name": "f", "arguments": {"s": "]"}, "id": "abcdefghi"}, )"
     R"({"name": "g", "arguments": {}}])",
     R"(||f({"s": "]"})g({}))"},
    {kMistralArgs,
     R"([THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{"s": "[TOOL_CALLS]"}[TOOL_CALLS]g[CALL_ID]x1[ARGS]{})",
     R"(a|b|f({"s": "[TOOL_CALLS]"})g({}))"},
    {kDeepSeekV3,
     "a<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n"
     "{\"s\": \"```\"}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n"
     "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
     R"(|a|f({"s": "```"})g({}))"},
    {kDeepSeekV31,
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"n\": 1}<｜tool▁call▁end｜>"
     "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
     R"(||f({"n": 1})g({}))"},
    {kDeepSeekV32,
     "a\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n"
     "<｜DSML｜parameter name=\"x\" string=\"true\">1</｜DSML｜parameter>\n"
     "<｜DSML｜parameter name=\"y\" string=\"false\">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n"
     "<｜DSML｜invoke name=\"g\">\n\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
     R"(|a|f({"x": "1", "y": 1})g({}))"},
    {kDeepSeekV4,
     "Hm.</think>\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n"
     "<｜DSML｜parameter name=\"s\" string=\"true\">[\"é\"]\n</｜DSML｜parameter>\n"
     "<｜DSML｜parameter name=\"l\" "
     "string=\"false\">[\"é\"]</｜DSML｜parameter>\n</｜DSML｜invoke>\n"
     "<｜DSML｜invoke name=\"g\">\n\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
     R"(Hm.||f({"s": "[\"é\"]\n", "l": ["é"]})g({}))", Start::kReasoning},
    {kDeepSeekV4, "Use <｜DSML｜tool_calls>.", "|Use <｜DSML｜tool_calls>.|", Start::kContent},
    {kMiniMaxM3,
     "<mm:think>a</mm:think>b" +
         prefixed("<tool_call>\n<invoke name=\"g\"></invoke>\n"
                  "<invoke name=\"h\">\n <x>1</x>\n</invoke>\n</tool_call>"),
     R"(a|b|g({})h({"x": 1}))"},
    {kMiniMaxM3, "</mm:think>a</mm:think>", "|a</mm:think>|"},
    {kMiniMaxM3, "</mm:thi", "|</mm:thi|"},
    {kMiniMaxM3, minimax("<s>12</s><n>12</n><b>true</b><l><item>1</item><item></item></l>"),
     R"(||f({"s": "12", "n": 12, "b": true, "l": ["1", ""]}))"},
    {kMiniMaxM3, minimax("<s> </s><l>\n</l><o>null</o>"), R"(||f({"s": " ", "l": [], "o": null}))"},
    {kMiniMaxM3, minimax("<x>\n<item><é>a</é><invoke>1</invoke></item>\n</x><l>[\"a\"]</l>"),
     R"(||f({"x": [{"é": "a", "invoke": 1}], "l": ["a"]}))"},
    {kMiniMaxM3,
     prefixed("<tool_call><invoke name=\"f\"><s>") + "<s>]\"</s>" + prefixed("</s></invoke>"),
     R"(||f({"s": "<s>]\"</s>"}))"},
    {kMiniMaxM3, prefixed("<tool_call><invoke name=\"f\"><l><item>a"), R"(||f({"l": ["a)!)"},
    {kMiniMaxM3, minimax("<s>a<n>1</n>") + "b", "|b|f({\"s\": \"a" + prefixed("<n>1</n>") + ")!"},
    {kQwenXml,
     hermes("<function=f>\n<parameter=s>\n\n a\n\n</parameter>\n<parameter=b>\nTrue\n</parameter>\n"
            "</function>"),
     R"(||f({"s": "\n a\n", "b": true}))"},
    {kGlm47,
     "<tool_call>g</tool_call><tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>",
     R"(||g({})f({"n": 1}))"},
    {kGlm45, glm("s", "12"), R"(||f({"s": "12"}))"},
    {kGlm45, glm("s", ""), R"(||f({"s": ""}))"},
    {kGlm45, glm("s", "\"é\\</arg_value>."), R"(||f({"s": "\"é\\</arg_value>."}))"},
    {kGlm45, glm("n", "12"), R"(||f({"n": 12}))"},
    {kGlm45, glm("n", "12 or so"), R"(||f({"n": "12 or so"}))"},
    {kGlm45, glm("o", "null"), R"(||f({"o": null}))"},
    {kGlm45, glm("o", "12"), R"(||f({"o": "12"}))"},
    {kGlm45, glm("x", "[1]"), R"(||f({"x": [1]}))"},
    {kGlm45, glm("x", "[a] \""), R"(||f({"x": "[a] \""}))"},
    {kGlm45, glm("l", R"(["</arg_value></tool_call>"])"),
     R"(||f({"l": ["</arg_value></tool_call>"]}))"},
    {kGlm45, "<tool_call>f<arg_key>s</arg_key><arg_value>a <", R"(||f({"s": "a <)!)"},
    {kGlm45, "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value><arg_", R"(||f({"n": 1)!)"},
};

TEST(ReplyParser, SplitsEachSyntaxHoweverItIsCut) {
  for (const auto& [syntax, text, expected, start] : kCases) {
    for (size_t step = 1; step <= text.size(); ++step) {
      ASSERT_EQ(parse(format_of(syntax, start), text, step).shown(), expected) << step;
    }
  }
}

TEST(ReplyParser, StreamsArgumentsAsTheyCome) {
  const auto so_far = [](CallSyntax syntax, std::string_view text) {
    return parse(format_of(syntax), text, 1, false).shown();
  };
  EXPECT_EQ(so_far(kHermes, R"(a<tool_call>{"name": "f", "arguments": {"s)"), R"(|a|f({"s))");
  EXPECT_EQ(so_far(kGlm47, "<tool_call>f<arg_key>s</arg_key><arg_value>a"), R"(||f({"s": "a))");
  EXPECT_EQ(so_far(kGlm47, "<tool_call>f<arg_key>l</arg_key><arg_value>[1"), R"(||f({"l": [1))");
  EXPECT_EQ(so_far(kMiniMaxM3, prefixed("<tool_call><invoke name=\"f\"><l><item>a")),
            R"(||f({"l": ["a))");
}

TEST(ReplyParser, TypesNestedElementsByTheirSchemas) {
  Format format = format_of(kMiniMaxM3);
  format.tools = kNestedTools;
  const std::string text = minimax(
      "<tree><id>1</id><below><item><id>2</id><below></below></item></below></tree>"
      "<pair><item>3</item><item>4</item></pair><box><item>5</item></box><map><k>6</k></map>");
  EXPECT_EQ(parse(format, text, 5).shown(),
            R"(||f({"tree": {"id": "1", "below": [{"id": "2", "below": []}]}, "pair": ["3", 4], )"
            R"("box": {"item": "5"}, "map": {"k": "6"}}))");
}

TEST(ReplyParser, FindsNoCallWithoutToolsOrInsideStructuredContent) {
  const std::string text = R"(["<tool_call>g</tool_call>"])";
  Format format = format_of(kGlm47);
  EXPECT_EQ(parse(format, text).all.calls.size(), 1U);
  format.structured = true;
  EXPECT_EQ(parse(format, text).shown(), "|" + text + "|");
  EXPECT_EQ(parse({format.syntax}, text).shown(), "|" + text + "|");
}

// Work that grew faster than the text would not finish.
TEST(ReplyParser, TakesLongRunsOfWhatItHoldsBack) {
  for (const std::string unit : {" ", "\n", "<tool_call>", "{\"arguments\":"}) {
    std::string text = "<tool_call>";
    while (text.size() < 300'000) text += unit;
    EXPECT_TRUE(parse(format_of(kHermes), text, 4).all.content == text) << unit;
  }
}

TEST(ReplyParser, KeepsItsPromisesUnderMutation) {
  std::mt19937 random(1);
  for (int round = 0; round < 10'000; ++round) {
    const auto& source = kCases[random() % std::size(kCases)];
    const std::string text = mutated(source.text, source.text, random);
    SCOPED_TRACE(text);
    const Format format = format_of(source.syntax, source.start);
    const Whole whole = parse(format, text);
    ASSERT_EQ(parse(format, text, 1).shown(), whole.shown());
    ASSERT_EQ(parse(format, text, 2 + random() % 16).shown(), whole.shown());
    for (const CallDelta& call : whole.all.calls) {
      ASSERT_TRUE(whole.unfinished || Json::accept(call.arguments)) << call.arguments;
    }
    const Whole plain = parse({{source.syntax}, source.start, kTools}, text);
    ASSERT_TRUE(!plain.all.calls.empty() || plain.all.content == text) << plain.all.content;
  }
}

}  // namespace
}  // namespace lockstep::reply
