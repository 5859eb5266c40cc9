#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/reply/pattern.h"
#include "coordinator/text/reply/spelling.h"
#include "coordinator/text/reply/tagged_value.h"

namespace lockstep::reply {

// Turns arguments that are nested XML elements into JSON, as they come. An element holds text, or
// an object's members under their keys, or an array's items, each called "item".
class ElementReader {
 public:
  enum class Outcome { kAdvanced, kWaits, kWhole, kMalformed };

  // Both are borrowed until the call ends. `tool` is null if it was not offered.
  void begin(const Spelling& spelling, const Tool* tool, std::string& json);
  // Takes one step, from the front of `text`, which is not empty. kWhole leaves the call's end
  // there.
  Outcome read(std::string_view& text, bool ended, std::string& json);
  // The text ended first: gives out what is held.
  void cut(std::string& json);

 private:
  enum class Holds { kUndecided, kText, kMembers, kItems };

  struct Element {
    Holds holds = Holds::kUndecided;
    std::vector<int> subschemas;  // all that may describe it
    Types types = kAnyType;
    size_t children = 0;
  };

  Outcome decide(std::string_view& text, bool ended, std::string& json);
  Outcome read_text(std::string_view& text, bool ended, std::string& json);
  Outcome read_child(std::string_view& text, bool ended, std::string& json);

  bool is_array(const Element& element, std::string_view first_key) const;
  Element child_of(const Element& parent, std::string_view key) const;
  Element described_by(std::vector<int> subschemas) const;

  const Spelling* spelling_ = nullptr;
  std::span<const Subschema> subschemas_;
  std::vector<Element> open_;  // the arguments as a whole come first
  TaggedValue value_;          // of the last, if that holds text
};

}  // namespace lockstep::reply
