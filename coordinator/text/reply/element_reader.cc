#include "coordinator/text/reply/element_reader.h"

#include <algorithm>
#include <utility>

namespace lockstep::reply {
namespace {

constexpr std::string_view kItem = "item";

// Bounds the work for one element, however many branches a client's schema has.
constexpr size_t kMaxSubschemas = 64;

// What an element with nothing in it stands for, if it cannot be a string.
std::string_view empty_value(Types types) {
  if ((types & kArrayType) != 0) return "[]";
  if ((types & kObjectType) != 0) return "{}";
  return (types & kNullType) != 0 ? "null" : "\"\"";
}

}  // namespace

void ElementReader::begin(const Spelling& spelling, const Tool* tool, std::string& json) {
  spelling_ = &spelling;
  subschemas_ = {};
  if (tool) subschemas_ = tool->subschemas;
  open_ = {described_by({subschemas_.empty() ? Subschema::kAbsent : 0})};
  open_.back().holds = Holds::kMembers;
  json += '{';
}

ElementReader::Outcome ElementReader::read(std::string_view& text, bool ended, std::string& json) {
  if (open_.back().holds == Holds::kUndecided) return decide(text, ended, json);
  if (open_.back().holds == Holds::kText) return read_text(text, ended, json);
  return read_child(text, ended, json);
}

void ElementReader::cut(std::string& json) {
  if (open_.back().holds == Holds::kText) value_.cut(json);
}

// A closing tag also fits the pattern of an opening one, so it is always tried first.
ElementReader::Outcome ElementReader::decide(std::string_view& text, bool ended,
                                             std::string& json) {
  Element& element = open_.back();
  const Match start = Match(text, ended).then("~");
  const Match close = start.then(spelling_->value_end);
  const Match tag = close.or_else(start.then(spelling_->key));
  if (tag.waits()) return Outcome::kWaits;
  if (close.yes() && (element.types & kStringType) == 0) {
    json += empty_value(element.types);
    text.remove_prefix(close.size());
    open_.pop_back();
  } else if (tag.yes() && !close.yes()) {
    element.holds = is_array(element, tag.captured()) ? Holds::kItems : Holds::kMembers;
    json += element.holds == Holds::kItems ? '[' : '{';
  } else {
    element.holds = Holds::kText;
    value_ = TaggedValue(element.types);
  }
  return Outcome::kAdvanced;
}

// Any closing tag ends the innermost element: a grammar cannot make a free key come twice.
ElementReader::Outcome ElementReader::read_text(std::string_view& text, bool ended,
                                                std::string& json) {
  const Match start(text, ended);
  const Match close = start.then(spelling_->value_end);
  const Match tag = close.or_else(start.then(spelling_->key));
  if (tag.waits()) return Outcome::kWaits;
  if (close.yes()) {
    if (!value_.close(json)) return Outcome::kMalformed;
    text.remove_prefix(close.size());
    open_.pop_back();
  } else if (tag.yes()) {
    value_.cut(json);
    return Outcome::kMalformed;
  } else {
    if (!value_.take(text.front(), json)) return Outcome::kMalformed;
    text.remove_prefix(1);
  }
  return Outcome::kAdvanced;
}

ElementReader::Outcome ElementReader::read_child(std::string_view& text, bool ended,
                                                 std::string& json) {
  if (is_space(text.front())) {
    text.remove_prefix(1);
    return Outcome::kAdvanced;
  }
  Element& parent = open_.back();
  const Match start(text, ended);
  const Match close = start.then(spelling_->value_end);
  const Match tag = close.or_else(start.then(spelling_->key));
  if (tag.cut()) return Outcome::kWaits;
  if (tag.no()) return Outcome::kMalformed;
  if (close.yes()) {
    const bool outermost = open_.size() == 1;
    if (outermost && !start.then(spelling_->end).yes()) return Outcome::kMalformed;
    json += parent.holds == Holds::kItems ? ']' : '}';
    if (outermost) return Outcome::kWhole;
    open_.pop_back();
  } else {
    if (parent.children > 0) json += ", ";
    if (parent.holds == Holds::kMembers) {
      json += '"';
      append_escaped(tag.captured(), json);
      json += "\": ";
    }
    Element child = child_of(parent, tag.captured());
    ++parent.children;
    open_.push_back(std::move(child));
  }
  text.remove_prefix(tag.size());
  return Outcome::kAdvanced;
}

bool ElementReader::is_array(const Element& element, std::string_view first_key) const {
  const Types containers = element.types & (kArrayType | kObjectType);
  if (containers == kArrayType || containers == kObjectType) return containers == kArrayType;
  return first_key == kItem && std::ranges::none_of(element.subschemas, [&](int place) {
           return subschemas_[place].properties.contains(kItem);
         });
}

ElementReader::Element ElementReader::child_of(const Element& parent, std::string_view key) const {
  std::vector<int> places;
  for (const int place : parent.subschemas) {
    const Subschema& schema = subschemas_[place];
    if (parent.holds == Holds::kItems) {
      const bool listed = parent.children < schema.first_items.size();
      places.push_back(listed ? schema.first_items[parent.children] : schema.other_items);
    } else {
      const auto listed = schema.properties.find(key);
      places.push_back(listed == schema.properties.end() ? schema.other_properties
                                                         : listed->second);
    }
  }
  return described_by(std::move(places));
}

// Which branch of a union the model is writing is not known, so the types of all of them count.
ElementReader::Element ElementReader::described_by(std::vector<int> subschemas) const {
  std::erase(subschemas, Subschema::kAbsent);
  Types types = 0;
  for (const int place : subschemas) {
    if (subschemas_[place].types != kAnyType) types |= subschemas_[place].types;
  }
  for (size_t next = 0; next < subschemas.size(); ++next) {
    const std::vector<int>& branches = subschemas_[subschemas[next]].branches;
    const size_t taken = std::min(branches.size(), kMaxSubschemas - subschemas.size());
    subschemas.insert(subschemas.end(), branches.begin(), branches.begin() + taken);
  }
  return {.subschemas = std::move(subschemas), .types = types == 0 ? kAnyType : types};
}

}  // namespace lockstep::reply
