#pragma once

#include <memory>
#include <nlohmann/json.hpp>

#include "coordinator/text/reply/parser.h"
#include "tests/support/results.h"

namespace lockstep::reply {

using Json = nlohmann::ordered_json;

inline const auto kTools = std::make_shared<const Tools>(must(Tools::read(Json::parse(R"([
  {"function": {"name": "f", "parameters": {
    "properties": {"s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "b": {"type": "boolean"},
                   "l": {"type": "array", "items": {"type": "string"}},
                   "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    "required": ["s"], "$defs": {"n": {"type": "integer"}}}}},
  {"function": {"name": "g"}}])"))));

inline const auto kNestedTools = std::make_shared<const Tools>(must(Tools::read(Json::parse(R"([
  {"function": {"name": "f", "parameters": {
    "properties": {
      "tree": {"$ref": "#/$defs/node"},
      "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}],
               "minItems": 2, "maxItems": 2},
      "box": {"type": "object", "properties": {"item": {"enum": ["7"]}}, "required": ["item"]},
      "map": {"type": "object", "additionalProperties": {"enum": ["1", "2"]}, "maxProperties": 1}},
    "required": ["tree", "pair", "box", "map"],
    "$defs": {"node": {"type": "object", "required": ["id"], "properties": {
      "id": {"enum": ["12"]},
      "below": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/node"}, "maxItems": 1},
                          {"type": "null"}]}}}}}}}])"))));

inline Format format_of(CallSyntax calls, Start start = Start::kUndecided) {
  using enum CallSyntax;
  const bool mistral = calls == kMistralArray || calls == kMistralArgs;
  if (calls == kMiniMaxM3) return {{calls, ReasoningSyntax::kMiniMax}, start, kTools};
  return {{calls, mistral ? ReasoningSyntax::kMistral : ReasoningSyntax::kThink}, start, kTools};
}

}  // namespace lockstep::reply
