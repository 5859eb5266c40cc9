#include "coordinator/text/jinja/compare.h"

#include <algorithm>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/dict.h"
#include "coordinator/text/jinja/text_search.h"

namespace lockstep::jinja {
namespace {

bool equal_lists(const List& left, const List& right) {
  const Nesting nesting;
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](const Value& a, const Value& b) {
                      spend(1);
                      return equal(a, b);
                    });
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (&left == &right) return true;
  if (left.size() != right.size()) return false;
  const Nesting nesting;
  for (const auto& [key, value] : left.entries()) {
    spend(1);
    const Value* other = right.find(key);
    if (!other || !equal(value, *other)) return false;
  }
  return true;
}

bool equal_texts(std::string_view left, std::string_view right) {
  if (left.size() != right.size()) return false;
  spend(left.size() / 128);
  return left == right;
}

bool equal_sets(const Value& left, const Value& right) {
  const Nesting nesting;
  const List items = left.list();
  return items.size() == right.list().size() &&
         std::all_of(items.begin(), items.end(),
                     [&](const Value& item) { return contains(right, item); });
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return left.as_number() == right.as_number();
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::kString:
      return equal_texts(left.as_text().view(), right.as_text().view());
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return equal_lists(iterate(left), iterate(right));
    case Kind::kKeys:
    case Kind::kItems:
      return equal_sets(left, right);
    case Kind::kDict:
      return equal_dicts(left.as_dict(), right.as_dict());
    default:
      return identical(left, right);
  }
}

bool identical(const Value& left, const Value& right) {
  if (left.kind() != right.kind()) return false;
  if (left.has_list()) {
    return left.list().begin() == right.list().begin() && left.list().end() == right.list().end();
  }
  switch (left.kind()) {
    case Kind::kUndefined:
    case Kind::kNone:
      return true;
    case Kind::kDict:
    case Kind::kNamespace:
      return &left.as_dict() == &right.as_dict();
    case Kind::kGenerator:
      return &left.unread() == &right.unread();
    case Kind::kLoop:
      return &left.loop() == &right.loop();
    case Kind::kFunction:
      return &left.function() == &right.function();
    default:
      return equal(left, right);
  }
}

std::partial_ordering order(const Value& left, const Value& right) {
  const Nesting nesting;
  if (left.is_number() && right.is_number()) return left.as_number() <=> right.as_number();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    spend_scanning(std::min(left.as_text().size(), right.as_text().size()));
    return left.as_text().view() <=> right.as_text().view();
  }
  if (left.is_array() && left.kind() == right.kind()) {
    const List a = left.list();
    const List b = right.list();
    for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
      spend(1);
      if (!equal(a[i], b[i])) return order(a[i], b[i]);
    }
    return a.size() <=> b.size();
  }
  left.require_defined();
  right.require_defined();
  fail("cannot order {} and {}", left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) {
    return find(container.as_text().view(), item.as_text().view()) != kNowhere;
  }
  if (container.is(Kind::kDict)) return container.as_dict().find(item) != nullptr;
  const List items = iterate(container);
  for (size_t i = 0; i < items.size(); ++i) {
    spend(1);
    if (!equal(items[i], item)) continue;
    if (container.is(Kind::kGenerator)) container.unread() = items.part(i + 1, items.size());
    return true;
  }
  return false;
}

}  // namespace lockstep::jinja
