#include "coordinator/text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/evaluator.h"
#include "coordinator/text/jinja/parser.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

// A level of brackets takes three of these, and a block one.
constexpr int kParserDepth = 256;

Value borrow_input(const std::string& text) {
  if (valid_prefix(text) < text.size()) fail("a string is not valid UTF-8");
  return Value::string(text);
}

Value from_json(const nlohmann::ordered_json& json) {
  const Nesting nesting;
  if (json.is_string()) return borrow_input(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    ListBuilder items;
    for (const auto& item : json) items.add(from_json(item));
    return items.finish();
  }
  if (!json.is_object()) return Value::none();
  Dict* dict = Dict::create(json.size());
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    dict->set(borrow_input(entry.key()), from_json(entry.value()));
  }
  return Value(dict);
}

Value global_value(const std::string& name, const Variables& variables,
                   std::chrono::system_clock::time_point now) {
  if (const auto given = variables.find(name); given != variables.end()) {
    try {
      return from_json(*given->second);
    } catch (const Abort& abort) {
      fail("in '{}', {}", name, abort.message);
    }
  }
  const Function* function = find_global(name, now);
  return function ? Value(function) : Value::undefined(Text::borrow(name));
}

Failure failure_of(const Abort& abort, const Workspace& workspace) {
  if (abort.raised || workspace.line == 0) return invalid("{}", abort.message);
  return invalid("chat template, line {}: {}", workspace.line, abort.message);
}

}  // namespace

Result<Template> Template::parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return invalid("the chat template has {} bytes; the limit is {}", source.size(),
                   kMaxSourceBytes);
  }
  Workspace workspace({.depth = kParserDepth});
  try {
    auto program = std::make_shared<Program>();
    Parser(source, *program).parse();
    return Template(std::move(program));
  } catch (const Abort& abort) {
    return failure_of(abort, workspace);
  }
}

Result<std::string> Template::render(const Variables& variables,
                                     std::chrono::system_clock::time_point now,
                                     const Limits& limits) const {
  Workspace workspace(limits);
  try {
    std::vector<Value> globals;
    for (const std::string& name : program_->names) {
      globals.push_back(global_value(name, variables, now));
    }
    return Evaluator(std::move(globals)).render(*program_);
  } catch (const Abort& abort) {
    return failure_of(abort, workspace);
  }
}

}  // namespace lockstep::jinja
