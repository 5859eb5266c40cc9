#pragma once

#include <deque>
#include <string>
#include <vector>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"

namespace lockstep::jinja {

// The names that the language itself binds come first in Program::names.
inline constexpr std::string_view kBoundNames[] = {"loop", "caller", "varargs", "kwargs"};
inline constexpr Symbol kLoopName = 0;
inline constexpr Symbol kCallerName = 1;
inline constexpr Symbol kVarargsName = 2;
inline constexpr Symbol kKwargsName = 3;

// The comments list `operands`.
enum class Form {
  kLiteral,
  kVariable,
  kCaptured,     // the text of the block that a filter applies to
  kList,         // items
  kTuple,        // items
  kDict,         // key, value, key, value, ...
  kAttribute,    // object
  kItem,         // object, key
  kSlice,        // object, start, stop, step
  kCall,         // function, arguments
  kBuiltin,      // input, arguments: a filter or a test
  kNamed,        // value: the argument name=value
  kSpread,       // list: the argument *list
  kSpreadNamed,  // dict: the argument **dict
  kNot,
  kNegative,
  kPositive,
  kAnd,
  kOr,
  kArithmetic,   // two or more, as in a + b - c
  kComparison,   // two or more, as in a < b < c
  kConditional,  // condition, value, alternative
};

struct Expression {
  Form form = Form::kLiteral;
  int line = 0;
  std::vector<const Expression*> operands;
  Value literal;
  Symbol variable = 0;
  std::string name;                  // of a variable, attribute, argument or builtin
  const Builtin* builtin = nullptr;  // null if unknown
  std::vector<Operator> operators;   // one between each two operands
};

enum class Action {
  kPrint,     // value
  kIf,        // branches, otherwise
  kFor,       // target, value, condition, body, otherwise, recursive
  kSet,       // target, value
  kCapture,   // body through the filters in value, then set to target, or printed
  kWith,      // parameters, body
  kMacro,     // target, parameters, body
  kCallWith,  // the call in value, whose `caller` has parameters and body
  kBreak,
  kContinue,
};

struct Statement;
using Body = std::vector<const Statement*>;

struct Branch {
  const Expression* condition;
  Body body;
};

struct Parameter {
  const Expression* target;
  const Expression* value;  // may be null
};

// A target is a variable, a tuple of targets, or a namespace's attribute.
struct Statement {
  Action action = Action::kPrint;
  int line = 0;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  std::vector<Parameter> parameters;
  std::vector<Branch> branches;
  Body body;
  Body otherwise;
  bool recursive = false;
  // A macro accepts these only if its body names them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

// Owns every node side by side, so that freeing a deep tree does not recurse.
struct Program {
  Body body;
  std::vector<std::string> names;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<std::string> texts;         // what literals borrow
  std::deque<std::vector<Value>> lists;  // likewise
};

}  // namespace lockstep::jinja
