#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/evaluator.h"
#include "coordinator/text/jinja/loop.h"
#include "coordinator/text/jinja/print.h"

namespace lockstep::jinja {

TextBuilder Evaluator::render(const Program& program) {
  TextBuilder out;
  run(program.body, out);
  return out;
}

Evaluator::Flow Evaluator::run(const Body& body, TextBuilder& out) {
  for (const Statement* statement : body) {
    if (const Flow flow = run(*statement, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run(const Statement& statement, TextBuilder& out) {
  const Nesting nesting;
  switch (statement.action) {
    case Action::kPrint:
      out << to_text(evaluate(*statement.value));
      break;
    case Action::kIf:
      for (const Branch& branch : statement.branches) {
        if (evaluate(*branch.condition).truthy()) return run(branch.body, out);
      }
      return run(statement.otherwise, out);
    case Action::kFor:
      return run_for(statement, evaluate(*statement.value), 0, out);
    case Action::kSet:
      assign(*statement.target, evaluate(*statement.value));
      break;
    case Action::kCapture:
      return run_capture(statement, out);
    case Action::kWith:
      return run_with(statement, out);
    case Action::kMacro:
      assign(*statement.target, Value(close_over(statement, statement.target->name)));
      break;
    case Action::kCallWith:
      out << to_text(evaluate_call(*statement.value, close_over(statement, "caller")));
      break;
    case Action::kBreak:
      return Flow::kBreak;
    case Action::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run_for(const Statement& statement, const Value& source, int depth,
                                   TextBuilder& out) {
  const ScopeId outer = scopes_.top();
  const Loop::Condition condition = [&](const Value& item) {
    const Scopes::Entered scope(scopes_, outer);
    assign(*statement.target, item);
    return evaluate(*statement.condition).truthy();
  };
  Loop* loop = make(Loop(source, statement.condition ? &condition : nullptr, depth,
                         statement.recursive ? close_over(statement, "loop") : nullptr));
  // Jinja runs `else` unless some round reached the end of the body.
  bool completed_a_round = false;
  for (Flow flow = Flow::kNext; flow != Flow::kBreak && loop->advance();) {
    const Scopes::Entered scope(scopes_);
    scopes_.set(kLoopName, Value(loop));
    assign(*statement.target, loop->item());
    flow = run(statement.body, out);
    completed_a_round |= flow == Flow::kNext;
  }
  loop->close();
  if (completed_a_round) return Flow::kNext;
  const Scopes::Entered scope(scopes_);
  return run(statement.otherwise, out);
}

Evaluator::Flow Evaluator::run_capture(const Statement& statement, TextBuilder& out) {
  Value result;
  {
    const Scopes::Entered scope(scopes_);
    TextBuilder text;
    if (const Flow flow = run(statement.body, text); flow != Flow::kNext) return flow;
    captured_ = text.finish();
    result = evaluate(*statement.value);
  }
  if (statement.target) {
    assign(*statement.target, result);
  } else {
    out << result.as_text();
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run_with(const Statement& statement, TextBuilder& out) {
  std::vector<Value> values;
  for (const Parameter& parameter : statement.parameters) {
    values.push_back(evaluate(*parameter.value));
  }
  const Scopes::Entered scope(scopes_);
  for (size_t i = 0; i < values.size(); ++i) assign(*statement.parameters[i].target, values[i]);
  return run(statement.body, out);
}

void Evaluator::assign(const Expression& target, const Value& value) {
  const Nesting nesting;
  if (target.form == Form::kVariable) return scopes_.set(target.variable, value);
  if (target.form == Form::kAttribute) {
    const Value object = evaluate(*target.operands[0]);
    if (!object.is(Kind::kNamespace)) object.fail_expecting("a namespace to assign to");
    return object.as_dict().set(Value::string(target.name), value);
  }
  const List items = iterate(value);
  if (items.size() != target.operands.size()) {
    fail("cannot unpack {} values into {} variables", items.size(), target.operands.size());
  }
  for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i]);
}

}  // namespace lockstep::jinja
