#include <utility>

#include "coordinator/text/jinja/parser.h"

namespace lockstep::jinja {

Parser::Parser(std::string_view source, Program& program)
    : tokens_(lex(source)), program_(program) {
  for (const std::string_view bound : kBoundNames) variable(std::string(bound));
}

void Parser::parse() {
  program_.body = body(nullptr, {});
  if (unknown_.empty()) return;
  Workspace::current().line = unknown_.front()->line;
  fail("the filter or test '{}' is not supported", unknown_.front()->name);
}

Body Parser::body(const Statement* opener, Words ends) {
  const Nesting nesting;
  Body statements;
  while (!tokens_.at(TokenKind::kEnd)) {
    const Token& first = tokens_.next();
    if (first.kind == TokenKind::kTagBegin && tokens_.at_any(ends)) return statements;
    Statement& statement = program_.statements.emplace_back(Statement{.line = first.line});
    statements.push_back(&statement);
    if (first.kind == TokenKind::kData) {
      statement.value = text_literal(first.text);
    } else if (first.kind == TokenKind::kPrintBegin) {
      statement.value = tuple();
      tokens_.expect(TokenKind::kPrintEnd, "'}}'");
    } else {
      tag(statement);
      tokens_.expect(TokenKind::kTagEnd, "'%}'");
    }
  }
  if (!opener) return statements;
  Workspace::current().line = opener->line;
  fail("the block lacks its '{}'", *ends.begin());
}

Body Parser::block(const Statement& opener, Words ends) {
  tokens_.take(":");
  tokens_.expect(TokenKind::kTagEnd, "'%}'");
  return body(&opener, ends);
}

// A block that `break` and `continue` cannot leave, and its end.
Body Parser::isolated_block(const Statement& opener, std::string_view end) {
  const bool was_in_loop = std::exchange(in_loop_, false);
  Body statements = block(opener, {end});
  tokens_.next();
  in_loop_ = was_in_loop;
  return statements;
}

void Parser::tag(Statement& statement) {
  const std::string& word = tokens_.expect(TokenKind::kName, "the name of a tag").text;
  if (word == "if") return if_tag(statement);
  if (word == "for") return for_tag(statement);
  if (word == "set") return set_tag(statement);
  if (word == "with") return with_tag(statement);
  if (word == "macro") {
    statement.action = Action::kMacro;
    statement.target = variable(tokens_.expect(TokenKind::kName, "the macro's name").text);
    signature(statement);
    macro_body(statement, "endmacro");
  } else if (word == "call") {
    statement.action = Action::kCallWith;
    if (tokens_.at("(")) signature(statement);
    statement.value = expression();
    if (statement.value->form != Form::kCall) fail("'call' needs a call of a macro");
    macro_body(statement, "endcall");
  } else if (word == "filter") {
    statement.action = Action::kCapture;
    statement.value = filters(filter(node(Form::kCaptured)));
    statement.body = block(statement, {"endfilter"});
    tokens_.next();
  } else if (word == "generation") {
    // It marks the assistant's text for training. What remains is a scope.
    statement.action = Action::kWith;
    statement.body = isolated_block(statement, "endgeneration");
  } else if (word == "break" || word == "continue") {
    if (!in_loop_) fail("'{}' is outside a loop", word);
    statement.action = word == "break" ? Action::kBreak : Action::kContinue;
  } else {
    fail("the tag '{}' is unknown, or out of place", word);
  }
}

void Parser::if_tag(Statement& statement) {
  statement.action = Action::kIf;
  const size_t unknown = unknown_.size();
  do {
    const Node condition = tuple(false);
    statement.branches.push_back({condition, block(statement, {"endif", "elif", "else"})});
  } while (tokens_.take("elif"));
  if (tokens_.take("else")) statement.otherwise = block(statement, {"endif"});
  tokens_.next();
  unknown_.resize(unknown);
}

void Parser::for_tag(Statement& statement) {
  statement.action = Action::kFor;
  statement.target = target();
  tokens_.expect("in");
  statement.value = tuple(false);
  if (tokens_.take("if")) statement.condition = expression();
  statement.recursive = tokens_.take("recursive");
  const bool was_in_loop = std::exchange(in_loop_, true);
  statement.body = block(statement, {"endfor", "else"});
  in_loop_ = was_in_loop && !statement.recursive;
  if (tokens_.take("else")) statement.otherwise = block(statement, {"endfor"});
  in_loop_ = was_in_loop;
  tokens_.next();
}

void Parser::set_tag(Statement& statement) {
  if (tokens_.at(".", 1)) {
    Expression* attribute = node(Form::kAttribute, {single_target()});
    tokens_.next();
    attribute->name = tokens_.expect(TokenKind::kName, "the name of an attribute").text;
    statement.target = attribute;
  } else {
    statement.target = target();
  }
  if (tokens_.take("=")) {
    statement.action = Action::kSet;
    statement.value = tuple();
    return;
  }
  statement.action = Action::kCapture;
  statement.value = node(Form::kCaptured);
  if (tokens_.at("|")) statement.value = filters(statement.value);
  statement.body = block(statement, {"endset"});
  tokens_.next();
}

void Parser::with_tag(Statement& statement) {
  statement.action = Action::kWith;
  while (!tokens_.at(TokenKind::kTagEnd)) {
    if (!statement.parameters.empty()) tokens_.expect(",");
    const Node variables = target();
    tokens_.expect("=");
    statement.parameters.push_back({variables, expression()});
  }
  statement.body = block(statement, {"endwith"});
  tokens_.next();
}

void Parser::signature(Statement& statement) {
  auto& parameters = statement.parameters;
  tokens_.expect("(");
  while (more_before(")", parameters.empty())) {
    const Node parameter = variable(tokens_.expect(TokenKind::kName, "a parameter").text);
    const Node fallback = tokens_.take("=") ? expression() : nullptr;
    if (!fallback && !parameters.empty() && parameters.back().value) {
      fail("a parameter without a default follows one with a default");
    }
    parameters.push_back({parameter, fallback});
  }
}

void Parser::macro_body(Statement& statement, std::string_view end) {
  const std::vector<int> before(mentions_.begin(), mentions_.begin() + std::size(kBoundNames));
  statement.body = isolated_block(statement, end);
  const auto takes = [&](Symbol symbol) {
    for (const Parameter& parameter : statement.parameters) {
      if (parameter.target->variable == symbol) return false;
    }
    return mentions_[symbol] > before[symbol];
  };
  statement.takes_caller = takes(kCallerName);
  statement.takes_varargs = takes(kVarargsName);
  statement.takes_kwargs = takes(kKwargsName);
}

Parser::Node Parser::target() {
  const Node first = single_target();
  if (!tokens_.at(",")) return first;
  Expression* several = node(Form::kTuple, {first});
  while (tokens_.take(",") && !tokens_.at_any({"in", ")"})) {
    several->operands.push_back(single_target());
  }
  return several;
}

Parser::Node Parser::single_target() {
  const Nesting nesting;
  if (tokens_.take("(")) {
    const Node inner = target();
    tokens_.expect(")");
    return inner;
  }
  if (!tokens_.at(TokenKind::kName)) tokens_.fail_expecting("a variable");
  const Node named = name();
  if (named->form != Form::kVariable) fail("a constant cannot be assigned to");
  return named;
}

}  // namespace lockstep::jinja
