#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/evaluator.h"

namespace lockstep::jinja {

Value Evaluator::evaluate(const Expression& expression) {
  const Nesting nesting;
  Workspace::current().line = expression.line;
  const auto operand = [&](size_t index) { return evaluate(*expression.operands[index]); };
  switch (expression.form) {
    case Form::kLiteral:
      return expression.literal;
    case Form::kVariable:
      return scopes_.get(expression.variable);
    case Form::kCaptured:
      return captured_;
    case Form::kList:
    case Form::kTuple:
      return evaluate_list(expression);
    case Form::kDict:
      return evaluate_dict(expression);
    case Form::kAttribute:
      return get_attribute(operand(0), Text::borrow(expression.name));
    case Form::kItem: {
      const Value object = operand(0);
      return get_item(object, operand(1));
    }
    case Form::kSlice:
      return evaluate_slice(expression);
    case Form::kCall:
      return evaluate_call(expression, nullptr);
    case Form::kBuiltin:
      return evaluate_builtin(expression);
    case Form::kNamed:
    case Form::kSpread:
    case Form::kSpreadNamed:
      return operand(0);
    case Form::kNot:
      return Value::boolean(!operand(0).truthy());
    case Form::kNegative:
      return negate(operand(0));
    case Form::kPositive:
      return negate(negate(operand(0)));
    case Form::kAnd:
    case Form::kOr: {
      const Value left = operand(0);
      return left.truthy() == (expression.form == Form::kOr) ? left : operand(1);
    }
    case Form::kArithmetic:
    case Form::kComparison:
      return evaluate_chain(expression);
    case Form::kConditional:
      return operand(operand(0).truthy() ? 1 : 2);
  }
  return {};
}

Value Evaluator::evaluate_list(const Expression& expression) {
  ListBuilder items;
  for (const Expression* item : expression.operands) items.add(evaluate(*item));
  return {items.finish(), expression.form == Form::kList ? Kind::kList : Kind::kTuple};
}

Value Evaluator::evaluate_dict(const Expression& expression) {
  const auto& operands = expression.operands;
  Dict* dict = Dict::create(operands.size() / 2);
  for (size_t i = 0; i < operands.size(); i += 2) {
    const Value key = evaluate(*operands[i]);
    dict->set(key, evaluate(*operands[i + 1]));
  }
  return Value(dict);
}

Value Evaluator::evaluate_slice(const Expression& expression) {
  Value parts[4];
  for (size_t i = 0; i < std::size(parts); ++i) parts[i] = evaluate(*expression.operands[i]);
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::evaluate_chain(const Expression& expression) {
  const bool compares = expression.form == Form::kComparison;
  Value left = evaluate(*expression.operands[0]);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Value right = evaluate(*expression.operands[i + 1]);
    const Value result = expression.operators[i](left, right);
    if (compares && !result.truthy()) return result;
    left = compares ? right : result;
  }
  return compares ? Value::boolean(true) : left;
}

}  // namespace lockstep::jinja
