#pragma once

#include <optional>
#include <string>

#include "base/experts.h"

namespace lockstep {

// What a model's description calls the fields of a RoutingRule.
struct RoutingKeys {
  const char* experts = "";
  const char* chosen = "";
  const char* groups = "";
  const char* chosen_groups = "";
};

struct RoutingFault {
  const char* key = "";
  std::string why;  // continues a sentence that begins with the key
};

// Why no backend can route by `rule`, whose counts are positive, if that is so.
std::optional<RoutingFault> fault_of(const RoutingRule& rule, const RoutingKeys& keys);

}  // namespace lockstep
