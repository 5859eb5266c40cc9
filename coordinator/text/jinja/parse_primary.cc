#include <algorithm>
#include <cstdlib>

#include "coordinator/text/jinja/parser.h"

namespace lockstep::jinja {
namespace {

Value number_in(const Token& token) {
  if (token.kind == TokenKind::kInteger) return Value::integer(std::stoll(token.text));
  return Value::real(std::strtod(token.text.c_str(), nullptr));
}

}  // namespace

Parser::Node Parser::postfix(Node object) {
  while (tokens_.at_any({".", "[", "("})) {
    const std::string& symbol = tokens_.next().text;
    if (symbol == "(") {
      object = arguments(node(Form::kCall, {object}));
    } else if (symbol == "[") {
      object = subscript(object);
    } else if (tokens_.at(TokenKind::kInteger)) {
      object = node(Form::kItem, {object, literal(number_in(tokens_.next()))});
    } else {
      Expression* attribute = node(Form::kAttribute, {object});
      attribute->name = tokens_.expect(TokenKind::kName, "the name of an attribute").text;
      object = attribute;
    }
  }
  return object;
}

Parser::Node Parser::subscript(Node object) {
  const auto bound = [&] {
    return tokens_.at_any({":", "]"}) ? literal(Value::none()) : expression();
  };
  if (tokens_.at("]")) tokens_.fail_expecting("an index");
  Expression* access = node(Form::kItem, {object, bound()});
  if (tokens_.take(":")) {
    access->form = Form::kSlice;
    access->operands.push_back(bound());
    access->operands.push_back(tokens_.take(":") ? bound() : literal(Value::none()));
  }
  tokens_.expect("]");
  return access;
}

Parser::Node Parser::arguments(Expression* call) {
  bool named = false;
  while (more_before(")", call->operands.size() == 1)) {
    if (tokens_.at_any({"*", "**"})) {
      const Form form = tokens_.next().text == "*" ? Form::kSpread : Form::kSpreadNamed;
      call->operands.push_back(node(form, {expression()}));
    } else if (tokens_.at(TokenKind::kName) && tokens_.at("=", 1)) {
      Expression* argument = node(Form::kNamed);
      argument->name = tokens_.next().text;
      tokens_.next();
      argument->operands = {expression()};
      call->operands.push_back(argument);
      named = true;
    } else {
      if (named) fail("a positional argument follows a named one");
      call->operands.push_back(expression());
    }
  }
  return call;
}

Parser::Node Parser::primary() {
  if (tokens_.at(TokenKind::kName)) return name();
  if (tokens_.at(TokenKind::kInteger) || tokens_.at(TokenKind::kFloat)) {
    return literal(number_in(tokens_.next()));
  }
  if (tokens_.at(TokenKind::kString)) {
    std::string text;
    while (tokens_.at(TokenKind::kString)) text += tokens_.next().text;
    return text_literal(std::move(text));
  }
  if (tokens_.take("[")) return display(Form::kList, "]");
  if (tokens_.take("{")) return display(Form::kDict, "}");
  if (!tokens_.take("(")) tokens_.fail_expecting("an expression");
  const Node inner = tokens_.at(")") ? sequence(Form::kTuple, {}) : tuple();
  tokens_.expect(")");
  return inner;
}

Parser::Node Parser::name() {
  const std::string& word = tokens_.next().text;
  if (word == "true" || word == "True") return literal(Value::boolean(true));
  if (word == "false" || word == "False") return literal(Value::boolean(false));
  if (word == "none" || word == "None") return literal(Value::none());
  return variable(word);
}

Parser::Node Parser::display(Form form, std::string_view closer) {
  std::vector<Node> items;
  while (more_before(closer, items.empty())) {
    items.push_back(expression());
    if (form != Form::kDict) continue;
    tokens_.expect(":");
    items.push_back(expression());
  }
  return form == Form::kDict ? node(form, std::move(items)) : sequence(form, std::move(items));
}

bool Parser::more_before(std::string_view closer, bool first) {
  if (!first && !tokens_.at(closer)) tokens_.expect(",");
  return !tokens_.take(closer);
}

// One of literals is made here, so that `role in ['user', 'tool']` in a loop takes no memory.
Parser::Node Parser::sequence(Form form, std::vector<Node> items) {
  const auto is_literal = [](Node item) { return item->form == Form::kLiteral; };
  if (!std::all_of(items.begin(), items.end(), is_literal)) return node(form, std::move(items));
  std::vector<Value>& values = program_.lists.emplace_back();
  for (const Node item : items) values.push_back(item->literal);
  return literal(
      {List(values.data(), values.size()), form == Form::kList ? Kind::kList : Kind::kTuple});
}

Parser::Node Parser::variable(const std::string& name) {
  const auto [entry, is_new] = symbols_.try_emplace(name, program_.names.size());
  if (is_new) {
    program_.names.push_back(name);
    mentions_.push_back(0);
  }
  ++mentions_[entry->second];
  Expression* result = node(Form::kVariable);
  result->variable = entry->second;
  result->name = name;
  return result;
}

Parser::Node Parser::literal(const Value& value) {
  Expression* result = node(Form::kLiteral);
  result->literal = value;
  return result;
}

Parser::Node Parser::text_literal(std::string text) {
  return literal(Value::string(program_.texts.emplace_back(std::move(text))));
}

Expression* Parser::node(Form form, std::vector<Node> operands) {
  return &program_.expressions.emplace_back(
      Expression{form, Workspace::current().line, std::move(operands)});
}

}  // namespace lockstep::jinja
