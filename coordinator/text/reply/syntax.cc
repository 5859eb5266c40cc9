#include "coordinator/text/reply/syntax.h"

#include <algorithm>
#include <span>

#include "coordinator/text/chat_template.h"
#include "coordinator/text/reply/pattern.h"
#include "coordinator/text/reply/spelling.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep::reply {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

template <class T>
struct Named {
  std::string_view name;
  T syntax;
};

constexpr Named<CallSyntax> kCallNames[] = {
    {"none", CallSyntax::kNone},
    {"hermes", CallSyntax::kHermes},
    {"qwen3_coder", CallSyntax::kQwenXml},
    {"qwen3_xml", CallSyntax::kQwenXml},
    {"llama3_json", CallSyntax::kLlama3},
    {"llama4_json", CallSyntax::kLlama3},
    {"mistral", CallSyntax::kMistralArray},
    {"deepseek_v3", CallSyntax::kDeepSeekV3},
    {"deepseek_v31", CallSyntax::kDeepSeekV31},
    {"deepseek_v32", CallSyntax::kDeepSeekV32},
    {"deepseek_v4", CallSyntax::kDeepSeekV4},
    {"glm45", CallSyntax::kGlm45},
    {"glm47", CallSyntax::kGlm47},
    {"minimax_m3", CallSyntax::kMiniMaxM3},
};

constexpr Named<ReasoningSyntax> kReasoningNames[] = {
    {"none", ReasoningSyntax::kNone},          {"qwen3", ReasoningSyntax::kThink},
    {"deepseek_r1", ReasoningSyntax::kThink},  {"deepseek_v3", ReasoningSyntax::kThink},
    {"glm45", ReasoningSyntax::kThink},        {"glm47", ReasoningSyntax::kThink},
    {"mistral", ReasoningSyntax::kMistral},    {"deepseek_v4", ReasoningSyntax::kThink},
    {"minimax_m3", ReasoningSyntax::kMiniMax},
};

template <class T>
Result<T> choose(std::string_view flag, std::string_view value, std::span<const Named<T>> names,
                 T detected) {
  if (value.empty() || value == "auto") return detected;
  std::string known = "auto";
  for (const auto& [name, syntax] : names) {
    if (name == value) return syntax;
    known.append(", ").append(name);
  }
  return invalid("{} must be one of {}, not '{}'", flag, known, value);
}

CallSyntax detect_calls(std::string_view source) {
  const auto has = [&](std::string_view text) { return source.find(text) != kNowhere; };
  if (has("｜DSML｜") && has("function_calls>")) return CallSyntax::kDeepSeekV32;
  if (has("｜DSML｜") && has("tool_calls>")) return CallSyntax::kDeepSeekV4;
  if (has("]<]minimax[>[")) return CallSyntax::kMiniMaxM3;
  if (has("<｜tool▁calls▁begin｜>")) {
    return has("```json") ? CallSyntax::kDeepSeekV3 : CallSyntax::kDeepSeekV31;
  }
  if (has("[TOOL_CALLS]")) {
    return has("[ARGS]") ? CallSyntax::kMistralArgs : CallSyntax::kMistralArray;
  }
  if (has("<tool_call>")) {
    if (has("</arg_key><arg_value>")) return CallSyntax::kGlm47;
    if (has("<arg_key>")) return CallSyntax::kGlm45;
    return has("<function=") ? CallSyntax::kQwenXml : CallSyntax::kHermes;
  }
  if (has("<|start_header_id|>") && has("\"parameters\"")) return CallSyntax::kLlama3;
  return CallSyntax::kNone;
}

ReasoningSyntax detect_reasoning(std::string_view source) {
  const auto has = [&](std::string_view text) { return source.find(text) != kNowhere; };
  if (has("[THINK]")) return ReasoningSyntax::kMistral;
  if (has("<mm:think>")) return ReasoningSyntax::kMiniMax;
  return has("<think>") || has("</think>") ? ReasoningSyntax::kThink : ReasoningSyntax::kNone;
}

bool is_mistral(CallSyntax syntax) {
  return syntax == CallSyntax::kMistralArray || syntax == CallSyntax::kMistralArgs;
}

}  // namespace

Result<Syntax> choose_syntax(std::string_view chat_template, std::string_view tool_call_parser,
                             std::string_view reasoning_parser) {
  const CallSyntax detected = detect_calls(chat_template);
  Syntax syntax;
  LS_ASSIGN(syntax.calls,
            choose<CallSyntax>("--tool-call-parser", tool_call_parser, kCallNames, detected));
  LS_ASSIGN(syntax.reasoning,
            choose<ReasoningSyntax>("--reasoning-parser", reasoning_parser, kReasoningNames,
                                    detect_reasoning(chat_template)));
  // One name stands for both of Mistral's forms.
  if (is_mistral(syntax.calls) && is_mistral(detected)) syntax.calls = detected;
  return syntax;
}

std::vector<TokenId> marker_tokens(Syntax syntax, const Tokenizer& tokenizer) {
  const ReasoningMarkers reasoning = markers_of(syntax.reasoning);
  std::vector<std::string_view> patterns = {reasoning.open, reasoning.close};
  for (const Spelling& way : spellings_of(syntax.calls)) {
    patterns.insert(patterns.end(), {way.open, way.head, way.end, way.tail, way.close, way.key,
                                     way.json_key, way.value_end});
  }
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < tokenizer.vocab_size(); ++id) {
    const std::string_view bytes = tokenizer.token_bytes(id);
    if (!tokenizer.is_special(id) || bytes.empty()) continue;
    const auto holds = [&](std::string_view pattern) { return pattern.find(bytes) != kNowhere; };
    if (std::ranges::any_of(patterns, holds)) ids.push_back(id);
  }
  return ids;
}

std::string call_id(CallSyntax syntax, uint64_t random) {
  if (!is_mistral(syntax)) return fmt::format("call_{:016x}", random);
  constexpr std::string_view kDigits =
      "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string id;
  for (; id.size() < 9; random /= kDigits.size()) id += kDigits[random % kDigits.size()];
  return id;
}

Start find_start(ReasoningSyntax syntax, const ChatText& prompt, bool continued) {
  const auto [open, close] = markers_of(syntax);
  if (open.empty()) return Start::kContent;
  // Markers in earlier messages say nothing, so look only where the reply's own text begins.
  const std::string_view text = prompt.text;
  size_t begin = text.size();
  if (continued && !prompt.client.empty() && prompt.client.back().end == text.size()) {
    begin = prompt.client.back().begin;
  }
  std::string_view lead = text.substr(0, begin);
  while (!lead.empty() && is_space(lead.back())) lead.remove_suffix(1);
  const std::string_view written = text.substr(begin);
  if (written.find(close) != kNowhere) return Start::kContent;
  if (lead.ends_with(open) || written.find(open) != kNowhere) return Start::kReasoning;
  return lead.ends_with(close) || !written.empty() ? Start::kContent : Start::kUndecided;
}

}  // namespace lockstep::reply
