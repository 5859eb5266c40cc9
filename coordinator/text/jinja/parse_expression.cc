#include "coordinator/text/jinja/parser.h"

namespace lockstep::jinja {
namespace {

// The arithmetic operators, the loosest first. All group to the left, even **.
constexpr std::string_view kLevels[][4] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};

}  // namespace

Parser::Node Parser::tuple(bool with_conditional) {
  const auto item = [&] { return with_conditional ? expression() : logical(); };
  std::vector<Node> items = {item()};
  if (!tokens_.at(",")) return items.front();
  while (tokens_.take(",")) {
    if (tokens_.at(")") || tokens_.at(TokenKind::kTagEnd) || tokens_.at(TokenKind::kPrintEnd))
      break;
    items.push_back(item());
  }
  return sequence(Form::kTuple, std::move(items));
}

Parser::Node Parser::expression() {
  const Nesting nesting;
  const size_t unknown = unknown_.size();
  Node value = logical();
  while (tokens_.take("if")) {
    const Node condition = logical();
    const Node alternative = tokens_.take("else") ? expression() : literal(Value());
    value = node(Form::kConditional, {condition, value, alternative});
    unknown_.resize(unknown);
  }
  return value;
}

Parser::Node Parser::logical(Form form) {
  const auto operand = [&] { return form == Form::kOr ? logical(Form::kAnd) : negation(); };
  Node left = operand();
  while (tokens_.take(form == Form::kOr ? "or" : "and")) left = node(form, {left, operand()});
  return left;
}

Parser::Node Parser::negation() {
  const Nesting nesting;
  return tokens_.take("not") ? node(Form::kNot, {negation()}) : comparison();
}

Parser::Node Parser::comparison() {
  const Node first = arithmetic(0);
  Expression* chain = nullptr;
  while (tokens_.at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
         (tokens_.at("not") && tokens_.at("in", 1))) {
    if (!chain) chain = node(Form::kComparison, {first});
    const std::string prefix = tokens_.take("not") ? "not " : "";
    chain->operators.push_back(find_operator(prefix + tokens_.next().text));
    chain->operands.push_back(arithmetic(0));
  }
  return chain ? chain : first;
}

Parser::Node Parser::arithmetic(size_t level) {
  if (level == std::size(kLevels)) return unary(true);
  const auto& symbols = kLevels[level];
  const Node first = arithmetic(level + 1);
  Expression* chain = nullptr;
  while (tokens_.at_any({symbols[0], symbols[1], symbols[2], symbols[3]})) {
    if (!chain) chain = node(Form::kArithmetic, {first});
    chain->operators.push_back(find_operator(tokens_.next().text));
    chain->operands.push_back(arithmetic(level + 1));
  }
  return chain ? chain : first;
}

Parser::Node Parser::unary(bool with_filters) {
  const Nesting nesting;
  const Node value = postfix(tokens_.take("-")   ? node(Form::kNegative, {unary(false)})
                             : tokens_.take("+") ? node(Form::kPositive, {unary(false)})
                                                 : primary());
  return with_filters ? filters(value) : value;
}

Parser::Node Parser::filters(Node input) {
  while (tokens_.at_any({"|", "is", "("})) {
    const std::string& word = tokens_.next().text;
    input = word == "|"    ? filter(input)
            : word == "is" ? test(input)
                           : arguments(node(Form::kCall, {input}));
  }
  return input;
}

Parser::Node Parser::filter(Node input) {
  Expression* call = builtin(input, find_filter);
  return tokens_.take("(") ? arguments(call) : call;
}

Parser::Node Parser::test(Node input) {
  const bool negated = tokens_.take("not");
  Expression* call = builtin(input, find_test);
  // One argument needs no parentheses: `x is divisibleby 3`.
  const bool bare_argument = tokens_.at(TokenKind::kName)
                                 ? !tokens_.at_any({"else", "or", "and"})
                                 : tokens_.at(TokenKind::kString) ||
                                       tokens_.at(TokenKind::kInteger) ||
                                       tokens_.at(TokenKind::kFloat) || tokens_.at_any({"[", "{"});
  if (tokens_.take("(")) {
    arguments(call);
  } else if (bare_argument) {
    if (tokens_.at("is")) fail("tests cannot be chained with 'is'");
    call->operands.push_back(postfix(primary()));
  }
  return negated ? node(Form::kNot, {call}) : call;
}

Expression* Parser::builtin(Node input, const Builtin* (*lookup)(std::string_view)) {
  Expression* call = node(Form::kBuiltin, {input});
  call->name = tokens_.expect(TokenKind::kName, "the name of a filter or test").text;
  call->builtin = lookup(call->name);
  if (!call->builtin) unknown_.push_back(call);
  return call;
}

}  // namespace lockstep::jinja
