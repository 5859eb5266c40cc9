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
  return Text::borrow_foreign(text);
}

Value as_own(const Value& value) {
  return value.is(Kind::kString) ? Value::string(value.as_text().view()) : value;
}

Value from_json(const nlohmann::ordered_json& json, const Trusted& trusted) {
  const Nesting nesting;
  if (json.is_string()) return borrow_input(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    ListBuilder items;
    for (const auto& item : json) items.add(from_json(item, trusted));
    return items.finish();
  }
  if (!json.is_object()) return Value::none();
  Dict* dict = Dict::create(json.size());
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    const Value value = from_json(entry.value(), trusted);
    const bool own = entry.key() == "role" && value.is(Kind::kString) &&
                     trusted.roles.contains(value.as_text().view());
    dict->set(borrow_input(entry.key()), own ? as_own(value) : value);
  }
  return Value(dict);
}

Value global_value(const std::string& name, const Variables& variables,
                   std::chrono::system_clock::time_point now, const Trusted& trusted) {
  if (const auto given = variables.find(name); given != variables.end()) {
    try {
      const Value value = from_json(*given->second, trusted);
      return trusted.variables.contains(name) ? as_own(value) : value;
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

Result<Rendering> Template::render(const Variables& variables,
                                   std::chrono::system_clock::time_point now, const Limits& limits,
                                   const Trusted& trusted) const {
  Workspace workspace(limits);
  try {
    std::vector<Value> globals;
    for (const std::string& name : program_->names) {
      globals.push_back(global_value(name, variables, now, trusted));
    }
    TextBuilder out = Evaluator(std::move(globals)).render(*program_);
    return Rendering{out.release(), out.release_foreign()};
  } catch (const Abort& abort) {
    return failure_of(abort, workspace);
  }
}

}  // namespace lockstep::jinja
