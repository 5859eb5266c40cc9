#pragma once

#include <string>
#include <vector>

#include "coordinator/text/jinja/scopes.h"
#include "coordinator/text/jinja/syntax.h"

namespace lockstep::jinja {

// Walks a program once.
class Evaluator {
 public:
  // `globals` has a value for each of the program's names.
  explicit Evaluator(std::vector<Value> globals) : scopes_(std::move(globals)) {}

  TextBuilder render(const Program& program);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // evaluate_statement.cc
  Flow run(const Body& body, TextBuilder& out);
  Flow run(const Statement& statement, TextBuilder& out);
  Flow run_for(const Statement& statement, const Value& source, int depth, TextBuilder& out);
  Flow run_capture(const Statement& statement, TextBuilder& out);
  Flow run_with(const Statement& statement, TextBuilder& out);
  void assign(const Expression& target, const Value& value);

  // evaluate_expression.cc
  Value evaluate(const Expression& expression);
  Value evaluate_list(const Expression& expression);
  Value evaluate_dict(const Expression& expression);
  Value evaluate_slice(const Expression& expression);
  Value evaluate_chain(const Expression& expression);

  // evaluate_call.cc
  Value evaluate_builtin(const Expression& expression);
  // `caller` is the body of a call block, or null.
  Value evaluate_call(const Expression& expression, const Function* caller);
  Arguments evaluate_arguments(const Expression& expression, std::string_view callee);
  Value call(const Function& function, const Arguments& arguments);
  void bind_parameters(const Statement& macro, const Arguments& arguments);
  const Function* close_over(const Statement& definition, std::string_view name) const;

  Scopes scopes_;
  Text captured_;  // what Form::kCaptured gives
};

}  // namespace lockstep::jinja
