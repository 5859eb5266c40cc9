#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/syntax.h"
#include "coordinator/text/jinja/token_stream.h"

namespace lockstep::jinja {

// Recursive descent over Jinja's grammar. It fills a Program.
class Parser {
 public:
  Parser(std::string_view source, Program& program);
  void parse();

 private:
  using Node = const Expression*;
  using Words = std::initializer_list<std::string_view>;

  // parse_statement.cc
  // Stops before one of the tags `ends`, which close what `opener` began.
  Body body(const Statement* opener, Words ends);
  Body block(const Statement& opener, Words ends);
  Body isolated_block(const Statement& opener, std::string_view end);
  void tag(Statement& statement);
  void if_tag(Statement& statement);
  void for_tag(Statement& statement);
  void set_tag(Statement& statement);
  void with_tag(Statement& statement);
  void signature(Statement& statement);
  void macro_body(Statement& statement, std::string_view end);
  Node target();
  Node single_target();

  // parse_expression.cc, from the loosest binding to the tightest
  Node tuple(bool with_conditional = true);
  Node expression();
  Node logical(Form form = Form::kOr);
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node unary(bool with_filters);
  Node filters(Node input);
  Node filter(Node input);
  Node test(Node input);
  Expression* builtin(Node input, const Builtin* (*lookup)(std::string_view));

  // parse_primary.cc
  Node postfix(Node object);
  Node subscript(Node object);
  Node arguments(Expression* call);
  Node primary();
  Node name();
  Node display(Form form, std::string_view closer);
  // Whether another item comes before `closer`. Takes the comma, or the closer.
  bool more_before(std::string_view closer, bool first);
  Node sequence(Form form, std::vector<Node> items);
  Node variable(const std::string& name);
  Node literal(const Value& value);
  Node text_literal(std::string text);
  Expression* node(Form form, std::vector<Node> operands = {});

  TokenStream tokens_;
  Program& program_;
  std::map<std::string, Symbol> symbols_;
  std::vector<int> mentions_;  // by symbol
  // Unknown filters and tests. As in Jinja, those under a condition fail only when they are run.
  std::vector<Node> unknown_;
  bool in_loop_ = false;
};

}  // namespace lockstep::jinja
