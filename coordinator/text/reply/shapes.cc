#include "coordinator/text/reply/shapes.h"

#include "coordinator/text/reply/pattern.h"
#include "coordinator/text/reply/spelling.h"

namespace lockstep::reply {
namespace {

using grammar::literal;
using grammar::sequence;
using grammar::Shape;

Shape line_breaks() { return grammar::repeat(literal("\n"), 0, 2); }

Shape reasoning_of(const Format& format) {
  const auto [open, close] = markers_of(format.syntax.reasoning);
  if (open.empty() || format.start == Start::kContent) return literal("");
  Shape rest = sequence({grammar::text_until(std::string(close)), line_breaks()});
  if (format.start == Start::kReasoning) return rest;
  Shape marked = sequence({literal(std::string(open)), std::move(rest)});
  if (declines_by_closing(format.syntax.reasoning)) {
    marked = grammar::one_of({std::move(marked), literal(std::string(close))});
  }
  return grammar::maybe(sequence({line_breaks(), std::move(marked)}));
}

Shape body_of(const Spelling& spelling, const Tool& tool) {
  if (spelling.body == Body::kJson) return grammar::arguments(tool.schema);
  if (spelling.body == Body::kEnvelope) {
    return sequence(
        {literal(fmt::format(R"({{"name": "{}", "{}": )", tool.name, spelling.arguments_key)),
         grammar::arguments(tool.schema)});
  }
  if (spelling.body == Body::kElements) {
    return grammar::element_arguments(tool.schema,
                                      spell(spelling.key.substr(0, spelling.key.find('~'))));
  }
  const size_t key = spelling.key.find('@');
  grammar::ArgumentTags tags{.before_key = spell(spelling.key.substr(0, key)),
                             .before_value = spell(spelling.key.substr(key + 1)),
                             .after_value = spell(spelling.value_end)};
  if (!spelling.json_key.empty()) tags.before_json = spell(spelling.json_key.substr(key + 1));
  return grammar::tagged_arguments(tool.schema, std::move(tags));
}

Shape calls_of(const Format& format, std::span<const Tool> tools, bool parallel) {
  const Spelling& spelling = spellings_of(format.syntax.calls).front();
  std::vector<Shape> each;
  for (const Tool& tool : tools) {
    each.push_back(sequence({literal(spell(spelling.head, tool.name)), body_of(spelling, tool),
                             literal(spell(spelling.end) + spell(spelling.tail))}));
  }
  const Shape call = grammar::one_of(std::move(each));
  std::vector<Shape> parts = {line_breaks(), literal(spell(spelling.open)), call};
  // Llama's templates refuse an earlier turn that has two calls.
  if (parallel && format.syntax.calls != CallSyntax::kLlama3) {
    parts.push_back(grammar::repeat(sequence({literal(spell(spelling.between)), call}), 0));
  }
  parts.push_back(literal(spell(spelling.close)));
  return sequence(std::move(parts));
}

bool has_tools(const Format& format) { return format.tools && !format.tools->all().empty(); }

}  // namespace

Result<Shape> forced_calls(const Format& format, const ForcedCalls& forced) {
  if (!has_tools(format)) return invalid("tool_choice forces a call, but there are no tools");
  if (format.syntax.calls == CallSyntax::kNone) {
    return invalid("this model's syntax for tool calls is not known: set --tool-call-parser");
  }
  std::span<const Tool> tools = format.tools->all();
  if (forced.name) {
    const Tool* tool = format.tools->find(*forced.name);
    if (!tool) return invalid("tool_choice names a function that is not among the tools");
    tools = {tool, 1};
  }
  return sequence({reasoning_of(format), calls_of(format, tools, forced.parallel && !forced.name)});
}

Shape structured_content(const Format& format, Shape content, bool parallel) {
  if (has_tools(format) && format.syntax.calls != CallSyntax::kNone) {
    content =
        grammar::one_of({std::move(content), calls_of(format, format.tools->all(), parallel)});
  }
  return sequence({reasoning_of(format), std::move(content)});
}

}  // namespace lockstep::reply
