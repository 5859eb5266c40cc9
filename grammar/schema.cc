#include "grammar/schema.h"

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "grammar/limits.h"
#include "grammar/schema_reader.h"

namespace lockstep::grammar {
namespace {

constexpr int kMaxIndent = 32;

// A schema with no `type` is taken to mean the one that its keywords are about.
unsigned intended_types(const Clause& clause) {
  const auto any = [&](std::initializer_list<const char*> keywords) {
    return std::ranges::any_of(keywords, [&](const char* name) { return clause.has(name); });
  };
  if (clause.has("type")) return clause.types();
  if (any({"properties", "required", "additionalProperties", "patternProperties"})) return kObject;
  if (any({"items", "prefixItems", "minItems", "maxItems"})) return kArray;
  if (any({"pattern", "minLength", "maxLength"})) return kString;
  if (any({"minimum", "maximum", "multipleOf"})) return kInteger | kFraction;
  return kAnyType;
}

std::string as_elements(const Json& value, const std::string& prefix) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    text += fmt::format("{0}<{1}>{2}{0}</{1}>", prefix, value.is_array() ? "item" : entry.key(),
                        as_elements(*entry, prefix));
  }
  return text;
}

Result<Json> parse_parameters(std::string_view schema) {
  return parse_schema(schema.empty() ? R"({"properties":{}})" : schema);
}

struct Member {
  std::string name;
  bool required = false;
};

class SchemaWriter {
 public:
  // With `tag_prefix`, values are written as XML elements, and not as JSON.
  SchemaWriter(Rules& rules, Scalars& scalars, const Json& root, std::string_view tag_prefix = {})
      : rules_(rules), scalars_(scalars), reader_(root), tag_prefix_(tag_prefix) {
    if (in_elements()) return;
    space_ = rules.one_of(
        {{},
         exactly(" "),
         exactly("\n") + rules.repeat(CharSet{{'\t', '\t'}, {' ', ' '}}, {0, kMaxIndent})});
    comma_ = exactly(",") + space_;
  }

  // The rule is defined by `finish`, so the stack does not grow with the schema.
  Result<Term> value(const Schemas& schemas) {
    LS_ASSIGN(std::vector<Clause> clauses, reader_.clauses(schemas));
    std::vector<Schemas> key;
    for (const Clause& clause : clauses) key.push_back(clause.parts);
    const auto [entry, added] = values_.try_emplace(std::move(key));
    if (added) {
      entry->second = rules_.declare();
      pending_.push_back({entry->second, std::move(clauses), property_});
    }
    return entry->second;
  }

  Result<Term> arguments(const Json& schema, const ArgumentTags* tags) {
    LS_ASSIGN(const std::vector<Clause> clauses, reader_.clauses({&schema}));
    std::vector<Term> ways;
    for (const Clause& clause : clauses) {
      if (!(clause.types() & kObject)) continue;
      if (clause.has("enum") || clause.has("const")) {
        return invalid("'enum' and 'const' are not supported for the arguments as a whole");
      }
      LS_ASSIGN(Term way, tags ? tagged_object(clause, tags) : object(clause));
      ways.push_back(std::move(way));
      LS_TRY(rules_.check_size());
    }
    if (ways.empty()) return invalid("it must describe an object");
    return rules_.one_of(std::move(ways));
  }

  // Defines all that `root` needs. An error names the property that was being written.
  Result<Term> finish(Result<Term> root) {
    for (; root && !pending_.empty(); pending_.pop_front()) {
      const Pending& next = pending_.front();
      if (const Status defined = define(next); !defined) root = Failure(defined.error());
    }
    if (root || property_.empty()) return root;
    return within(fmt::format("property '{}'", property_), root.error());
  }

 private:
  struct Pending {
    Term rule;
    std::vector<Clause> clauses;
    std::string property;
  };

  bool in_elements() const { return !tag_prefix_.empty(); }

  Status define(const Pending& pending) {
    std::vector<Term> ways;
    for (const Clause& clause : pending.clauses) {
      property_ = pending.property;
      LS_TRY(add_ways(clause, intended_types(clause), ways));
    }
    if (in_elements()) {
      // What follows an element's value is part of its rule, so that equal values share one.
      const Term closed = rules_.one_of(std::move(ways)) + exactly(tag_prefix_);
      ways = {rules_.one_of({closed, rules_.one_of({})})};
    }
    rules_.define(pending.rule, std::move(ways));
    return rules_.check_size();
  }

  Status add_ways(const Clause& clause, unsigned types, std::vector<Term>& ways) {
    LS_ASSIGN(const std::optional<Schemas> values, clause.values());
    if (values) {
      for (const Json* each : *values) {
        ways.push_back(exactly(in_elements() ? as_elements(*each, tag_prefix_) : each->dump()));
      }
      return {};
    }
    const auto add = [&](Result<Term> way) {
      return way.map([&](const Term& term) { ways.push_back(term); });
    };
    if (types & kNull) ways.push_back(exactly("null"));
    if (types & kBoolean) ways.insert(ways.end(), {exactly("true"), exactly("false")});
    if (types & kInteger) LS_TRY(add(scalars_.number(clause.number_limits())));
    if (types & kString) {
      LS_ASSIGN(const StringLimits limits, clause.string_limits());
      LS_TRY(
          add(in_elements() ? scalars_.bare_string(limits, tag_prefix_) : scalars_.string(limits)));
    }
    if (types & kArray) LS_TRY(add(array(clause)));
    if (types & kObject) LS_TRY(add(object(clause)));
    return rules_.check_size();
  }

  // `count` of them with commas between, where count.most is not zero. Never none.
  Term several(const Term& each, Count count) {
    const Count more{std::max(count.least - 1, 0),
                     count.most ? std::optional(*count.most - 1) : std::nullopt};
    return each + rules_.repeat(comma_ + each, more);
  }

  Term enclosed(std::string_view open, const Term& content, std::string_view close,
                bool may_be_empty) {
    const Term filled = content + space_ + exactly(close);
    return exactly(open) + space_ +
           (may_be_empty ? rules_.one_of({filled, exactly(close)}) : filled);
  }

  Result<Term> element(const Term& key, const Schemas& schemas) {
    LS_ASSIGN(const Term content, value(schemas));
    return exactly(tag_prefix_ + "<") + key + exactly(">") + content + exactly("</") + key +
           exactly(">");
  }

  Result<Term> item(const Clause& clause, int index) {
    return in_elements() ? element(exactly("item"), clause.item(index)) : value(clause.item(index));
  }

  Result<Term> array(const Clause& clause) {
    const auto [least, most] = clause.count("minItems", "maxItems");
    for (const Json* unique : clause.all("uniqueItems")) {
      if (*unique == true && most.value_or(2) > 1) return invalid("'uniqueItems' is not supported");
    }
    if (most && least > *most) return rules_.one_of({});
    if (most == 0) return exactly(in_elements() ? "" : "[]");
    const int listed = std::min(static_cast<int>(clause.tuple_size()), most.value_or(kMaxValues));
    // The items from one index on, of which there is at least one.
    Term rest = rules_.one_of({});
    if (most != listed) {
      LS_ASSIGN(const Term each, item(clause, listed));
      rest = several(each, {least - listed, most ? std::optional(*most - listed) : std::nullopt});
    }
    for (int index = listed - 1; index >= 0; --index) {
      LS_ASSIGN(const Term first, item(clause, index));
      const Term stop = index + 1 >= least ? Term{} : rules_.one_of({});
      rest = first + rules_.one_of({stop, comma_ + rest});
    }
    if (in_elements()) return least == 0 ? rules_.one_of({{}, rest}) : rest;
    return enclosed("[", rest, "]", least == 0);
  }

  // In the schema's order. An object that names any is written with no others.
  Result<std::vector<Member>> members_of(const Clause& clause) {
    const std::vector<std::string> required = clause.required();
    std::vector<std::string> names;
    for (const Json* properties : clause.all("properties")) {
      for (const auto& entry : properties->items()) names.push_back(entry.key());
    }
    names.insert(names.end(), required.begin(), required.end());
    const std::set<std::string> needed(required.begin(), required.end());
    std::set<std::string> seen;
    std::vector<Member> members;
    for (const std::string& name : names) {
      if (seen.insert(name).second) members.push_back({name, needed.contains(name)});
    }
    if (members.size() > kMaxMembers)
      return invalid("an object has over {} properties", kMaxMembers);
    return members;
  }

  Status check_members(const Clause& clause, const std::vector<Member>& members) {
    for (const Json* patterns : clause.all("patternProperties")) {
      if (!patterns->empty())
        return invalid("'patternProperties' is not supported beside named properties");
    }
    const auto [least, most] = clause.count("minProperties", "maxProperties");
    if (least > std::max<int64_t>(1, std::ranges::count(members, true, &Member::required))) {
      return invalid("'minProperties' is not supported above 1 or the number required");
    }
    if (most && *most < std::ssize(members)) {
      return invalid("'maxProperties' is not supported below the number of properties");
    }
    for (const Member& member : members) {
      LS_ASSIGN(const std::vector<Clause> names, reader_.clauses(clause.all("propertyNames")));
      bool admitted = false;
      for (const Clause& name : names) {
        LS_ASSIGN(const bool fits, name.admits(member.name));
        admitted |= fits;
      }
      if (!admitted) return invalid("'propertyNames' rules out the property '{}'", member.name);
    }
    return {};
  }

  // `written` holds each member whole. Gives one or more of them, in order, with those required.
  Term in_order(const std::vector<Member>& members, const std::vector<Term>& written,
                const Term& separator) {
    Term from = rules_.one_of({});  // one or more of the members after this one
    bool more_required = false;
    for (size_t i = members.size(); i-- > 0;) {
      const Term rest = more_required ? separator + from : rules_.one_of({{}, separator + from});
      const Term next = rules_.declare();
      rules_.define(next, {written[i] + rest, members[i].required ? rules_.one_of({}) : from});
      from = next;
      more_required |= members[i].required;
    }
    return from;
  }

  static bool may_be_empty(const Clause& clause) {
    return clause.required().empty() && clause.count("minProperties", "maxProperties").least == 0;
  }

  // `"properties": {}` is how tools say that they take no arguments.
  static bool is_map(const Clause& clause, const std::vector<Member>& members) {
    return members.empty() && (!clause.has("properties") || clause.has("additionalProperties") ||
                               clause.has("patternProperties") || !may_be_empty(clause));
  }

  Result<Term> object(const Clause& clause) {
    if (in_elements()) return tagged_object(clause, nullptr);
    LS_ASSIGN(const std::vector<Member> members, members_of(clause));
    if (is_map(clause, members)) return map(clause);
    LS_TRY(check_members(clause, members));
    std::vector<Term> written;
    for (const Member& member : members) {
      property_ = member.name;
      LS_ASSIGN(const Term its_value, value(clause.property(member.name)));
      written.push_back(exactly(Json(member.name).dump() + ":") + space_ + its_value);
    }
    return enclosed("{", in_order(members, written, comma_), "}", may_be_empty(clause));
  }

  // A key may come twice, so more than one member cannot be promised.
  Result<Term> map(const Clause& clause) {
    const Count count = clause.count("minProperties", "maxProperties");
    if (count.least > 1)
      return invalid("'minProperties' is not supported above 1 or the number required");
    if (count.most == 0) return count.least == 0 ? exactly("{}") : rules_.one_of({});
    Schemas keys = clause.all("propertyNames");
    Schemas values = clause.all("additionalProperties");
    for (const Json* patterns : clause.all("patternProperties")) {
      if (patterns->empty()) continue;
      if (patterns->size() > 1 || clause.parts.size() > 1) {
        return invalid("more than one 'patternProperties' pattern or schema is not supported");
      }
      keys.push_back(&made_.emplace_back(Json{{"pattern", patterns->begin().key()}}));
      values = {&patterns->front()};
    }
    keys.push_back(&string_type_);
    LS_ASSIGN(const Term key, value(keys));
    LS_ASSIGN(const Term its_value, value(values));
    return enclosed("{", several(key + exactly(":") + space_ + its_value, count), "}",
                    count.least == 0);
  }

  // With the tags on both sides of it.
  Result<Term> tagged_value(const Schemas& schemas, const ArgumentTags& tags) {
    LS_ASSIGN(const std::vector<Clause> clauses, reader_.clauses(schemas));
    std::vector<Term> ways, marked;
    std::vector<Term>& others = tags.before_json.empty() ? ways : marked;
    for (const Clause& clause : clauses) {
      LS_ASSIGN(const std::optional<Schemas> values, clause.values());
      for (const Json* each : values.value_or(Schemas())) {
        if (each->is_string()) {
          ways.push_back(exactly(each->get<std::string>()));
        } else {
          others.push_back(exactly(each->dump()));
        }
      }
      if (values) continue;
      const unsigned types = intended_types(clause);
      LS_TRY(add_ways(clause, types & ~kString, others));
      if (!(types & kString)) continue;
      LS_ASSIGN(const StringLimits limits, clause.string_limits());
      LS_ASSIGN(Term bare, scalars_.bare_string(limits, tags.after_value));
      ways.push_back(std::move(bare));
    }
    Term any = exactly(tags.before_value) + rules_.one_of(std::move(ways));
    if (!marked.empty()) {
      any = rules_.one_of({any, exactly(tags.before_json) + rules_.one_of(std::move(marked))});
    }
    // A rule of its own, which equal parameters share: a bare string costs a pass over the tokens.
    return rules_.one_of({any + exactly(tags.after_value), rules_.one_of({})});
  }

  // As an element, if there are no `tags`.
  Result<Term> tagged_member(const Term& key, const Schemas& schemas, const ArgumentTags* tags) {
    if (!tags) return element(key, schemas);
    LS_ASSIGN(const Term its_value, tagged_value(schemas, *tags));
    return exactly(tags->before_key) + key + its_value;
  }

  Result<Term> tagged_object(const Clause& clause, const ArgumentTags* tags) {
    LS_ASSIGN(const std::vector<Member> members, members_of(clause));
    LS_TRY(check_members(clause, members));
    std::vector<Term> written;
    for (const Member& member : members) {
      property_ = member.name;
      LS_ASSIGN(Term whole,
                tagged_member(exactly(member.name), clause.property(member.name), tags));
      written.push_back(std::move(whole));
    }
    Term some = in_order(members, written, {});
    if (is_map(clause, members) && !clause.has("propertyNames")) {
      const Term key = rules_.repeat(CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, {1});
      LS_ASSIGN(const Term member, tagged_member(key, clause.all("additionalProperties"), tags));
      return rules_.repeat(member, clause.count("minProperties", "maxProperties"));
    }
    return may_be_empty(clause) ? rules_.one_of({{}, some}) : some;
  }

  Rules& rules_;
  Scalars& scalars_;
  SchemaReader reader_;
  std::string tag_prefix_;
  Term space_;  // this and the comma are empty between elements
  Term comma_;
  const Json string_type_ = {{"type", "string"}};
  std::deque<Json> made_;  // schemas of our own, to which clauses point
  std::map<std::vector<Schemas>, Term> values_;
  std::deque<Pending> pending_;
  std::string property_;
};

}  // namespace

Result<Term> write_schema(Rules& rules, Scalars& scalars, std::string_view schema) {
  LS_ASSIGN(const Json root, parse_schema(schema));
  SchemaWriter writer(rules, scalars, root);
  return writer.finish(writer.value({&root}));
}

Result<Term> write_arguments(Rules& rules, Scalars& scalars, std::string_view schema,
                             const ArgumentTags* tags) {
  LS_ASSIGN(const Json root, parse_parameters(schema));
  SchemaWriter writer(rules, scalars, root);
  return writer.finish(writer.arguments(root, tags));
}

Result<Term> write_elements(Rules& rules, Scalars& scalars, std::string_view schema,
                            std::string_view prefix) {
  LS_ASSIGN(const Json root, parse_parameters(schema));
  SchemaWriter writer(rules, scalars, root, prefix);
  return writer.finish(writer.arguments(root, nullptr));
}

}  // namespace lockstep::grammar
