#include "coordinator/text/reply/spelling.h"

namespace lockstep::reply {
namespace {

constexpr Spelling kHermes[] = {{
    .body = Body::kEnvelope,
    .head = "<tool_call>\n",
    .end = "~}",
    .tail = "\n</tool_call>",
    .between = "\n",
    .recovery = "</tool_call>",
}};

constexpr Spelling kQwenXml[] = {{
    .body = Body::kTagged,
    .head = "<tool_call>\n<function=$>\n",
    .end = "</function>",
    .tail = "\n</tool_call>",
    .between = "\n",
    .recovery = "</function>",
    .key = "<parameter=@>^",
    .value_end = "^</parameter>\n",
}};

constexpr Spelling llama(std::string_view open) {
  return {.body = Body::kEnvelope,
          .open = open,
          .head = "~",
          .end = "~}",
          .between = "~; ",
          .arguments_key = "parameters"};
}

constexpr Spelling kLlama3[] = {llama(""), llama("<|python_tag|>")};

constexpr Spelling kMistralList = {
    .body = Body::kEnvelope,
    .open = "[TOOL_CALLS]~[",
    .head = "~",
    .end = "~}",
    .between = "~, ",
    .close = "~]",
};

constexpr Spelling mistral(std::string_view head) {
  return {.head = head, .between = "~", .recovery = "[TOOL_CALLS]"};
}

constexpr Spelling kMistralNamed = mistral("[TOOL_CALLS]~$[ARGS]~");
constexpr Spelling kMistralWithId = mistral("[TOOL_CALLS]~$[CALL_ID]%[ARGS]~");
constexpr Spelling kMistralArray[] = {kMistralList, kMistralNamed, kMistralWithId};
constexpr Spelling kMistralArgs[] = {kMistralNamed, kMistralWithId, kMistralList};

constexpr Spelling kDeepSeekV3[] = {{
    .open = "<｜tool▁calls▁begin｜>~",
    .head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$\n```json\n",
    .end = "\n```",
    .tail = "~<｜tool▁call▁end｜>",
    .between = "\n",
    .close = "~<｜tool▁calls▁end｜>",
    .recovery = "```~<｜tool▁call▁end｜>",
}};

constexpr Spelling kDeepSeekV31[] = {{
    .open = "<｜tool▁calls▁begin｜>~",
    .head = "<｜tool▁call▁begin｜>$<｜tool▁sep｜>~",
    .tail = "~<｜tool▁call▁end｜>",
    .between = "~",
    .close = "~<｜tool▁calls▁end｜>",
    .recovery = "<｜tool▁call▁end｜>",
}};

constexpr Spelling dsml(std::string_view open, std::string_view close) {
  return {.body = Body::kTagged,
          .open = open,
          .head = "<｜DSML｜invoke name=\"$\">\n",
          .end = "</｜DSML｜invoke>",
          .between = "\n",
          .close = close,
          .recovery = "</｜DSML｜invoke>",
          .key = "<｜DSML｜parameter name=\"@\" string=\"true\">",
          .json_key = "<｜DSML｜parameter name=\"@\" string=\"false\">",
          .value_end = "</｜DSML｜parameter>\n"};
}

constexpr Spelling kDeepSeekV32[] = {
    dsml("<｜DSML｜function_calls>\n", "\n</｜DSML｜function_calls>")};
constexpr Spelling kDeepSeekV4[] = {dsml("<｜DSML｜tool_calls>\n", "\n</｜DSML｜tool_calls>")};

constexpr Spelling kGlm45[] = {{
    .body = Body::kTagged,
    .head = "<tool_call>~$\n",
    .end = "</tool_call>",
    .between = "\n",
    .recovery = "</tool_call>",
    .key = "<arg_key>@</arg_key>\n<arg_value>",
    .value_end = "</arg_value>\n",
}};

constexpr Spelling kGlm47[] = {{
    .body = Body::kTagged,
    .head = "<tool_call>~$~",
    .end = "</tool_call>",
    .between = "~",
    .recovery = "</tool_call>",
    .key = "<arg_key>@</arg_key>~<arg_value>",
    .value_end = "</arg_value>~",
}};

constexpr Spelling kMiniMaxM3[] = {{
    .body = Body::kElements,
    .open = "]<]minimax[>[~<tool_call>\n",
    .head = "]<]minimax[>[~<invoke name=\"$\">~",
    .end = "]<]minimax[>[~</invoke>",
    .between = "\n",
    .close = "\n]<]minimax[>[~</tool_call>",
    .recovery = "]<]minimax[>[~</invoke>",
    .key = "]<]minimax[>[~<@>",
    .value_end = "]<]minimax[>[~</@>",
}};

}  // namespace

std::span<const Spelling> spellings_of(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::kNone:
      break;
    case CallSyntax::kHermes:
      return kHermes;
    case CallSyntax::kQwenXml:
      return kQwenXml;
    case CallSyntax::kLlama3:
      return kLlama3;
    case CallSyntax::kMistralArray:
      return kMistralArray;
    case CallSyntax::kMistralArgs:
      return kMistralArgs;
    case CallSyntax::kDeepSeekV3:
      return kDeepSeekV3;
    case CallSyntax::kDeepSeekV31:
      return kDeepSeekV31;
    case CallSyntax::kDeepSeekV32:
      return kDeepSeekV32;
    case CallSyntax::kGlm45:
      return kGlm45;
    case CallSyntax::kGlm47:
      return kGlm47;
    case CallSyntax::kDeepSeekV4:
      return kDeepSeekV4;
    case CallSyntax::kMiniMaxM3:
      return kMiniMaxM3;
  }
  return {};
}

ReasoningMarkers markers_of(ReasoningSyntax syntax) {
  if (syntax == ReasoningSyntax::kThink) return {"<think>", "</think>"};
  if (syntax == ReasoningSyntax::kMistral) return {"[THINK]", "[/THINK]"};
  if (syntax == ReasoningSyntax::kMiniMax) return {"<mm:think>", "</mm:think>"};
  return {};
}

}  // namespace lockstep::reply
