// The input is a byte for the syntax of calls, a byte for the rest of the format, and a reply.

#include "coordinator/text/reply/parser.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/json_text.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

using reply::CallSyntax;

constexpr int kCallSyntaxes = static_cast<int>(CallSyntax::kMiniMaxM3) + 1;

constexpr char kTools[] =
    R"([{"type":"function","function":{"name":"f","parameters":{"properties":{)"
    R"("s":{"type":"string"},"n":{"type":"number"},"o":{"type":["object","array","null"],)"
    R"("items":{"$ref":"#"},"anyOf":[{"$ref":"#/properties/o"},{"prefixItems":[{"enum":["1"]}]}]},)"
    R"("u":{"type":["string","boolean"]}}}}},{"type":"function","function":{"name":"g"}}])";

struct Parsed {
  reply::Delta whole;
  bool unfinished = false;

  bool operator==(const Parsed&) const = default;
};

void gather(const reply::Delta& delta, reply::Delta& whole) {
  LS_CHECK(is_utf8(delta.reasoning) && is_utf8(delta.content));
  whole.reasoning += delta.reasoning;
  whole.content += delta.content;
  for (const reply::CallDelta& call : delta.calls) {
    LS_CHECK(is_utf8(call.name) && is_utf8(call.arguments));
    if (!call.name.empty()) whole.calls.push_back({call.index, call.name});
    LS_CHECK(call.index >= 0 && call.index == std::ssize(whole.calls) - 1);
    whole.calls.back().arguments += call.arguments;
  }
}

Parsed parse(const reply::Format& format, const std::vector<std::string_view>& pieces) {
  reply::Parser parser(format);
  Parsed parsed;
  for (const std::string_view piece : pieces) {
    reply::Delta delta;
    parser.push(piece, delta);
    gather(delta, parsed.whole);
  }
  reply::Delta last;
  parser.finish(last);
  gather(last, parsed.whole);
  LS_CHECK(parser.calls() == std::ssize(parsed.whole.calls));
  parsed.unfinished = parser.unfinished();
  return parsed;
}

reply::Format take_format(std::string_view& input) {
  static const auto tools =
      std::make_shared<const reply::Tools>(must(reply::Tools::read(*parse_json(kTools))));
  const auto calls = static_cast<CallSyntax>(take_byte(input) % kCallSyntaxes);
  const int rest = take_byte(input);
  return {.syntax = {calls, static_cast<reply::ReasoningSyntax>(rest % 4)},
          .start = static_cast<reply::Start>(rest / 4 % 3),
          .tools = rest / 12 % 4 == 3 ? nullptr : tools,
          .structured = rest / 12 % 4 == 2};
}

bool run(std::string_view input) {
  const reply::Format format = take_format(input);
  const std::string text = only_utf8(input);
  const Parsed parsed = parse(format, {text});
  for (const size_t longest : {1, 12}) {
    LS_CHECK(parse(format, cut_text(text, longest, text.size())) == parsed);
  }
  if (format.syntax == reply::Syntax{}) LS_CHECK(parsed.whole.content == text);
  if (parsed.unfinished) return false;
  for (const reply::CallDelta& call : parsed.whole.calls) {
    LS_CHECK(call.arguments.starts_with('{') && is_json(call.arguments));
  }
  return !parsed.whole.calls.empty();
}

std::vector<std::string> seeds() {
  const std::string json = R"({"s": "é\n\u00e9}", "n": -1.5e3, "o": [{}, null, true]})";
  const auto seed = [](CallSyntax syntax, const std::string& calls) {
    constexpr auto kThink = static_cast<char>(reply::ReasoningSyntax::kThink);
    return std::string{static_cast<char>(syntax), kThink} + "<think>\nSo é.\n</think>\n\n" + calls;
  };
  return {
      seed(CallSyntax::kHermes, "Well.\n<tool_call>\n{\"name\": \"f\", \"arguments\": " + json +
                                    "}\n</tool_call>\n<tool_call>{\"name\":\"g\"}</tool_call> So."),
      seed(CallSyntax::kQwenXml,
           "<tool_call>\n<function=f>\n<parameter=s>\na\"\n</parameter>\n<parameter=o>\n" + json +
               "\n</parameter>\n<parameter=u>\nTrue\n</parameter>\n</function>\n</tool_call>"),
      seed(CallSyntax::kLlama3,
           R"({"name": "f", "parameters": )" + json + R"(}; {"parameters": {}, "name": "g"})"),
      seed(CallSyntax::kMistralArray,
           R"([TOOL_CALLS][{"name": "f", "arguments": )" + json + R"(, "id": "abc123XYZ"}])"),
      seed(CallSyntax::kMistralArgs,
           "[TOOL_CALLS]f[ARGS]" + json + "[TOOL_CALLS]g[CALL_ID]a[ARGS]{}"),
      seed(CallSyntax::kDeepSeekV3,
           "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" + json +
               "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"),
      seed(CallSyntax::kDeepSeekV31, "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" +
                                         json + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"),
      seed(CallSyntax::kDeepSeekV32,
           "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n"
           "<｜DSML｜parameter name=\"s\" string=\"true\">1</｜DSML｜parameter>\n"
           "<｜DSML｜parameter name=\"n\" string=\"false\">1</｜DSML｜parameter>\n"
           "</｜DSML｜invoke>\n</｜DSML｜function_calls>"),
      seed(CallSyntax::kGlm45,
           "<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>2</arg_value>\n"
           "<arg_key>x</arg_key>\n<arg_value>[1] é</arg_value>\n</tool_call>"),
      seed(CallSyntax::kGlm47, "<tool_call>f<arg_key>o</arg_key><arg_value>" + json +
                                   "</arg_value></tool_call><tool_call>g</tool_call>"),
      seed(CallSyntax::kDeepSeekV4,
           "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n"
           "<｜DSML｜parameter name=\"o\" string=\"false\">" +
               json +
               "</｜DSML｜parameter>\n"
               "</｜DSML｜invoke>\n<｜DSML｜invoke "
               "name=\"g\">\n\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>"),
      std::string{static_cast<char>(CallSyntax::kMiniMaxM3),
                  static_cast<char>(reply::ReasoningSyntax::kMiniMax)} +
          "</mm:think>]<]minimax[>[<tool_call>\n]<]minimax[>[<invoke name=\"f\">"
          "]<]minimax[>[<n>1]<]minimax[>[</n>]<]minimax[>[<o>]<]minimax[>[<item>]<]minimax[>[<s>é\""
          "]<]minimax[>[</s>]<]minimax[>[</item>]<]minimax[>[</o>]<]minimax[>[</invoke>\n"
          "]<]minimax[>[</tool_call>",
  };
}

}  // namespace

const Target kReply{
    "reply", run, seeds,
    "<think> </think> [THINK] [/THINK] <tool_call> </tool_call> <function=f> </function> "
    "<parameter=n> </parameter> <|python_tag|> [TOOL_CALLS] [ARGS] [CALL_ID] <arg_key> </arg_key> "
    "<arg_value> </arg_value> <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜> "
    "</｜DSML｜invoke> </｜DSML｜parameter> ``` name arguments parameters type function id true "
    "<mm:think> </mm:think> ]<]minimax[>[ ]<]minimax[>[<item> ]<]minimax[>[</item> "
    "null None False é 😀 \n \\u \\\" { } [ ]"};

}  // namespace lockstep::fuzz
