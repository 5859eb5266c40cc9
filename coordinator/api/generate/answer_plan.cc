#include "coordinator/api/generate/answer_plan.h"

#include <utility>

#include "coordinator/text/reply/shapes.h"
#include "grammar/shape.h"

namespace lockstep {
namespace {

using Kind = OutputFormat::Kind;
using Mode = ToolUse::Mode;

std::optional<grammar::Shape> shape_of(const OutputFormat& format) {
  switch (format.kind) {
    case Kind::kJsonObject:
      return grammar::json_object();
    case Kind::kJsonSchema:
      return grammar::json(format.source);
    case Kind::kRegex:
      return grammar::regex(format.source);
    case Kind::kChoice:
      return grammar::choice(format.choices);
    case Kind::kGrammar:
      return grammar::ebnf(format.source);
    case Kind::kText:
      break;
  }
  return std::nullopt;
}

Result<std::string> make_grammar(const grammar::Shape& shape, std::string_view field) {
  Result<std::string> made = grammar::make(shape);
  if (!made) return within(field, made.error());
  return made;
}

bool forces_calls(const ToolUse& use) {
  return use.mode == Mode::kRequired || use.mode == Mode::kNamed;
}

// Null if no text of the reply is to be read as a call.
Result<std::shared_ptr<const reply::Tools>> callable_tools(const ToolUse& use,
                                                           const TokenizedPrompt& prompt,
                                                           const ServedModel& model) {
  if (forces_calls(use) && !prompt.tools) return invalid("tool_choice needs tools");
  if (use.mode == Mode::kNone || !prompt.tools) return nullptr;
  if (model.syntax().calls != reply::CallSyntax::kNone) return prompt.tools;
  if (model.leaves_calls_in_content() && !forces_calls(use)) return nullptr;
  return invalid(
      "tools need the syntax of this model's calls, which is not known: start the server with "
      "--tool-call-parser");
}

}  // namespace

Result<AnswerPlan> plan_continuation(const OutputFormat& format, const ServedModel& model) {
  AnswerPlan plan;
  if (const auto shape = shape_of(format)) {
    if (!model.tokenizer()) {
      return invalid("structured output needs a tokenizer: start the server with --tokenizer");
    }
    LS_ASSIGN(plan.grammar, make_grammar(*shape, "the output format"));
  }
  return plan;
}

Result<AnswerPlan> plan_reply(const OutputFormat& format, const ToolUse& use,
                              const TokenizedPrompt& prompt, const ServedModel& model) {
  reply::Format expected{.syntax = model.syntax(), .start = prompt.start};
  LS_ASSIGN(expected.tools, callable_tools(use, prompt, model));
  if (!expected.tools && expected.syntax.reasoning == reply::ReasoningSyntax::kNone) {
    return plan_continuation(format, model);
  }
  AnswerPlan plan;
  if (forces_calls(use)) {
    reply::ForcedCalls forced{.parallel = use.parallel};
    if (use.mode == Mode::kNamed) forced.name = use.name;
    LS_ASSIGN(const grammar::Shape shape, reply::forced_calls(expected, forced));
    LS_ASSIGN(plan.grammar, make_grammar(shape, "tools"));
  } else if (auto content = shape_of(format)) {
    expected.structured = true;
    LS_ASSIGN(plan.grammar,
              make_grammar(reply::structured_content(expected, std::move(*content), use.parallel),
                           expected.tools ? "the output format or tools" : "the output format"));
  }
  plan.reply = std::move(expected);
  return plan;
}

}  // namespace lockstep
