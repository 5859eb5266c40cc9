#include <algorithm>
#include <charconv>
#include <numeric>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/compare.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/text_search.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

// The `attribute` argument: a path such as "function.name" or "calls.0", an index, or none.
class Path {
 public:
  explicit Path(const Value& path, const Value& fallback = Value::none()) : fallback_(fallback) {
    if (!path.is(Kind::kString)) {
      if (!path.is(Kind::kNone)) keys_.push_back(path);
      return;
    }
    for (const Value& key : split(path.as_text(), Text::borrow("."), -1, Side::kLeft)) {
      const std::string_view name = key.as_text().view();
      uint64_t index = 0;
      const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
      keys_.push_back(error == std::errc() && end == name.end() ? Value::unsigned_integer(index)
                                                                : key);
    }
  }
  Path(const Bound& bound, size_t index) : Path(bound.value_or(index, Value::none())) {}

  Value operator()(Value item) const {
    spend(1 + keys_.size());
    for (const Value& key : keys_) {
      item = get_item(item, key);
      if (item.is(Kind::kUndefined) && !fallback_.is(Kind::kNone)) item = fallback_;
    }
    return item;
  }

 private:
  std::vector<Value> keys_;
  Value fallback_;
};

Value folded(const Value& key, bool case_sensitive) {
  if (case_sensitive || !key.is(Kind::kString)) return key;
  return change_case(key.as_text(), Casing::kLower);
}

// `keys` has one for each item.
List sorted(const List& items, const List& keys, bool reverse) {
  std::vector<size_t> ranking(items.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::stable_sort(ranking.begin(), ranking.end(), [&](size_t a, size_t b) {
    return (reverse ? order(keys[b], keys[a]) : order(keys[a], keys[b])) < 0;
  });
  ListBuilder result;
  for (const size_t index : ranking) result.add(items[index]);
  return result.finish();
}

// The filter or test named by the argument at `index`, with the arguments after it.
class Applied {
 public:
  Applied(const Arguments& arguments, size_t index, const Builtin* (*lookup)(std::string_view)) {
    const Text name = arguments.positional[index].as_text();
    builtin_ = lookup(name.view());
    if (!builtin_) fail("{} cannot apply '{}': it is unknown", arguments.callee, excerpt(name));
    arguments_ = {builtin_->name,
                  {arguments.positional.begin() + index + 1, arguments.positional.end()},
                  arguments.named};
    Workspace::current().charge(weight() * sizeof(Value));
  }

  Value operator()(const Value& item) const {
    const Nesting nesting;
    spend(weight());
    return builtin_->call(item, arguments_);
  }

 private:
  size_t weight() const { return arguments_.positional.size() + arguments_.named.size(); }

  const Builtin* builtin_;
  Arguments arguments_;
};

Value map(const Value& input, const Arguments& arguments) {
  ListBuilder result;
  if (!input.truthy()) return Value::generator({});
  if (arguments.positional.empty()) {
    const Bound bound = arguments.bind({"attribute", "default"}, 1);
    const Path path(bound[0], bound.value_or(1, Value::none()));
    for (const Value& item : iterate(input)) result.add(path(item));
  } else {
    const Applied filter(arguments, 0, find_filter);
    for (const Value& item : iterate(input)) result.add(filter(item));
  }
  return Value::generator(result.finish());
}

template <bool kKeep, bool kByAttribute>
Value select(const Value& input, const Arguments& arguments) {
  if (!input.truthy()) return Value::generator({});
  if (kByAttribute && arguments.positional.empty()) fail("{} needs an attribute", arguments.callee);
  const Path path(kByAttribute ? arguments.positional[0] : Value::none());
  constexpr size_t kTestAt = kByAttribute ? 1 : 0;
  std::optional<Applied> test;
  if (arguments.positional.size() > kTestAt) test.emplace(arguments, kTestAt, find_test);
  ListBuilder result;
  for (const Value& item : iterate(input)) {
    if ((test ? (*test)(path(item)) : path(item)).truthy() == kKeep) result.add(item);
  }
  return Value::generator(result.finish());
}

Value length_filter(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return Value::integer(length(input));
}

Value list(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  return iterate(input);
}

Value items(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  if (input.is(Kind::kUndefined)) return Value::generator({});
  if (!input.is(Kind::kDict)) input.fail_expecting("a dict");
  return Value::generator(input.as_dict().list(Kind::kItems));
}

Value first(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  if (input.is(Kind::kString)) return get_item(input, Value::integer(0));
  const List all = iterate(input);
  if (all.empty()) return {};
  if (input.is(Kind::kGenerator)) input.unread() = all.part(1, all.size());
  return all[0];
}

Value last(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  if (input.is(Kind::kGenerator)) input.fail_expecting("a list");
  return get_item(input.is(Kind::kString) ? input : iterate(input), Value::integer(-1));
}

Value reverse(const Value& input, const Arguments& arguments) {
  arguments.expect_none();
  const Value result = get_slice(input.is(Kind::kString) ? input : iterate(input), Value::none(),
                                 Value::none(), Value::integer(-1));
  if (input.is(Kind::kString) || input.is(Kind::kGenerator)) return result;
  return Value::generator(result.list());
}

Value join(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"d", "attribute"});
  const Text separator = to_text(bound.value_or(0, Text()));
  const Path path(bound, 1);
  const List all = iterate(input);
  TextBuilder out;
  for (size_t i = 0; i < all.size(); ++i) (i > 0 ? out << separator : out) << to_text(path(all[i]));
  return out.finish();
}

Value sort(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"reverse", "case_sensitive", "attribute"});
  std::vector<Path> paths;
  if (bound.has(2) && bound[2].is(Kind::kString)) {
    for (const Value& path : split(bound[2].as_text(), Text::borrow(","), -1, Side::kLeft)) {
      paths.emplace_back(path);
    }
  } else {
    paths.emplace_back(bound, 2);
  }
  const List all = iterate(input);
  ListBuilder keys;
  for (const Value& item : all) {
    ListBuilder key;
    for (const Path& path : paths) key.add(folded(path(item), bound.flag(1)));
    keys.add(key.finish());
  }
  return sorted(all, keys.finish(), bound.flag(0));
}

Value dict_sort(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"case_sensitive", "by", "reverse"});
  const std::string_view by = bound.text(1).value_or(Text::borrow("key")).view();
  if (by != "key" && by != "value") fail("dictsort sorts by 'key' or by 'value'");
  const List pairs = input.as_dict().list(Kind::kItems);
  ListBuilder keys;
  for (const Value& pair : pairs) keys.add(folded(pair.list()[by == "key" ? 0 : 1], bound.flag(0)));
  return sorted(pairs, keys.finish(), bound.flag(2));
}

Value unique(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"case_sensitive", "attribute"});
  const Path path(bound, 1);
  Dict* firsts = Dict::create();
  for (const Value& item : iterate(input)) {
    const Value key = folded(path(item), bound.flag(0));
    if (!firsts->find(key)) firsts->set(key, item);
  }
  return Value::generator(firsts->list(Kind::kValues));
}

template <bool kLargest>
Value extreme(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"case_sensitive", "attribute"});
  const Path path(bound, 1);
  const List all = iterate(input);
  Value best;
  Value best_key;
  for (size_t i = 0; i < all.size(); ++i) {
    const Value key = folded(path(all[i]), bound.flag(0));
    if (i > 0 && !(kLargest ? order(key, best_key) > 0 : order(key, best_key) < 0)) continue;
    best = all[i];
    best_key = key;
  }
  return best;
}

Value sum(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"attribute", "start"});
  const Path path(bound, 0);
  Value total = bound.value_or(1, Value::integer(0));
  for (const Value& item : iterate(input)) total = add(total, path(item));
  return total;
}

Value batch(const Value& input, const Arguments& arguments) {
  const Bound bound = arguments.bind({"linecount", "fill_with"}, 1);
  if (bound[0].as_integer() < 1) fail("batch needs a positive count");
  const auto size = static_cast<size_t>(bound[0].as_integer());
  const List all = iterate(input);
  ListBuilder rows;
  for (size_t at = 0; at < all.size(); at += size) {
    List row = all.part(at, std::min(at + size, all.size()));
    while (bound.is_set(1) && row.size() < size) row = row + List(&bound[1], 1);
    rows.add(row);
  }
  return Value::generator(rows.finish());
}

constexpr Builtin kFilters[] = {
    {"length", length_filter},
    {"count", length_filter},
    {"list", list},
    {"items", items},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"join", join},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", dict_sort},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

Builtins sequence_filters() { return kFilters; }

}  // namespace lockstep::jinja
