#include "coordinator/text/reply/parser.h"

#include <nlohmann/json.hpp>
#include <random>

#include "coordinator/text/chat_template.h"
#include "coordinator/text/reply/json_scanner.h"
#include "coordinator/text/reply/shapes.h"
#include "coordinator/text/tokenizer/spec.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "grammar/matcher.h"
#include "tests/support/results.h"

namespace lockstep::reply {
namespace {

using enum CallSyntax;
using Json = nlohmann::ordered_json;
using testing::HasSubstr;

const auto kTools = std::make_shared<const Tools>(must(Tools::read(Json::parse(R"([
  {"function": {"name": "f", "parameters": {
    "properties": {"s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "b": {"type": "boolean"},
                   "l": {"type": "array", "items": {"type": "string"}},
                   "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    "required": ["s"], "$defs": {"n": {"type": "integer"}}}}},
  {"function": {"name": "g"}}])"))));

const auto kNestedTools = std::make_shared<const Tools>(must(Tools::read(Json::parse(R"([
  {"function": {"name": "f", "parameters": {
    "properties": {
      "tree": {"$ref": "#/$defs/node"},
      "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}],
               "minItems": 2, "maxItems": 2},
      "box": {"type": "object", "properties": {"item": {"enum": ["7"]}}, "required": ["item"]},
      "map": {"type": "object", "additionalProperties": {"enum": ["1", "2"]}, "maxProperties": 1}},
    "required": ["tree", "pair", "box", "map"],
    "$defs": {"node": {"type": "object", "required": ["id"], "properties": {
      "id": {"enum": ["12"]},
      "below": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/node"}, "maxItems": 1},
                          {"type": "null"}]}}}}}}}])"))));

Format format_of(CallSyntax calls, Start start = Start::kUndecided) {
  const bool mistral = calls == kMistralArray || calls == kMistralArgs;
  if (calls == kMiniMaxM3) return {{calls, ReasoningSyntax::kMiniMax}, start, kTools};
  return {{calls, mistral ? ReasoningSyntax::kMistral : ReasoningSyntax::kThink}, start, kTools};
}

struct Whole {
  Delta all;
  bool unfinished = false;

  void add(const Delta& delta) {
    all.reasoning += checked(delta.reasoning);
    all.content += checked(delta.content);
    for (const CallDelta& call : delta.calls) {
      const bool first = call.index == std::ssize(all.calls);
      EXPECT_EQ(first, !call.name.empty());
      if (first) all.calls.push_back({call.index, checked(call.name)});
      all.calls.at(call.index).arguments += checked(call.arguments);
    }
  }

  static const std::string& checked(const std::string& piece) {
    EXPECT_FALSE(bpe::find_invalid_utf8(piece)) << piece;
    return piece;
  }

  // reasoning|content|name(arguments)..., and ! if unfinished
  std::string shown() const {
    std::string text = all.reasoning + "|" + all.content + "|";
    for (const CallDelta& call : all.calls) text += call.name + "(" + call.arguments + ")";
    return unfinished ? text + "!" : text;
  }
};

size_t next_border(std::string_view text, size_t at) {
  while (at < text.size() && (text[at] & 0xc0) == 0x80) ++at;
  return std::min(at, text.size());
}

// In pieces of about `step` bytes.
Whole parse(const Format& format, std::string_view text, size_t step = 1 << 30, bool end = true) {
  Parser parser(format);
  Whole whole;
  while (!text.empty()) {
    const size_t size = next_border(text, step);
    Delta delta;
    parser.push(text.substr(0, size), delta);
    whole.add(delta);
    text.remove_prefix(size);
  }
  Delta last;
  if (end) parser.finish(last);
  whole.add(last);
  whole.unfinished = parser.unfinished();
  EXPECT_EQ(parser.calls(), std::ssize(whole.all.calls));
  return whole;
}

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

std::string mutated(std::string text, std::string_view other, std::mt19937& random) {
  const auto border = [&](std::string_view of) {
    return next_border(of, random() % (of.size() + 1));
  };
  for (int edits = 1 + static_cast<int>(random() % 3); edits > 0; --edits) {
    const size_t at = border(text);
    const size_t end = next_border(text, at + (random() % 8 ? random() % 4 : text.size()));
    const size_t from = border(other);
    text.replace(at, end - at, other.substr(from, next_border(other, from + random() % 20) - from));
  }
  return text;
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

TEST(JsonScanner, AcceptsWhatAParserDoes) {
  const std::string seed = R"({"a": [0, -10.25e+3, true, {}, []], "\u00e9\n": null, "b": false} )";
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    const std::string text = mutated(seed, seed, random);
    bool valid = true;
    try {
      valid = !Json::parse(text).is_discarded();
    } catch (const Json::out_of_range&) {
      continue;  // a number too large for it
    } catch (const Json::parse_error&) {
      valid = false;
    }
    JsonScanner scanner;
    std::string copy;
    const bool taken = std::ranges::all_of(text, [&](char c) { return scanner.take(c, copy); });
    ASSERT_EQ(taken && scanner.complete(), valid) << text;
  }
}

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

TEST(ReplyTools, AreRefusedWithTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"([1])", "tools[0].function.name must be"},
      {R"([{"function": {"name": "a b"}}])", "tools[0].function.name must be"},
      {R"([{"function": {"name": "a", "parameters": 1}}])", "parameters must be an object"},
      {R"([{"function": {"name": "a"}}, {"function": {"name": "a"}}])", "same name as tools[0]"},
  };
  for (const auto& [tools, error] : cases) {
    EXPECT_THAT(error_of(Tools::read(Json::parse(tools))), HasSubstr(error));
  }
}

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
