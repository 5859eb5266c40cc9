#include "checkpoint/routing_limits.h"

#include <fmt/format.h>

namespace lockstep {

std::optional<RoutingFault> fault_of(const RoutingRule& rule, const RoutingKeys& keys) {
  const auto beyond = [](const char* key, int value, int limit) {
    return RoutingFault{key, fmt::format("is {}; the limit is {}", value, limit)};
  };
  if (rule.experts > kMaxExperts) return beyond(keys.experts, rule.experts, kMaxExperts);
  if (rule.chosen > kMaxChosenExperts) return beyond(keys.chosen, rule.chosen, kMaxChosenExperts);
  if (rule.groups > kMaxExpertGroups) return beyond(keys.groups, rule.groups, kMaxExpertGroups);
  const int group_size = rule.experts / rule.groups;
  if (rule.groups > 1 && (rule.experts % rule.groups != 0 || group_size < 2)) {
    return RoutingFault{keys.groups,
                        fmt::format("is {}, but {} experts do not make so many equal groups of at "
                                    "least two",
                                    rule.groups, rule.experts)};
  }
  if (rule.chosen_groups > rule.groups) {
    return RoutingFault{
        keys.chosen_groups,
        fmt::format("is {}, but {} is only {}", rule.chosen_groups, keys.groups, rule.groups)};
  }
  if (const int eligible = group_size * rule.chosen_groups; rule.chosen > eligible) {
    return RoutingFault{keys.chosen, fmt::format("is {}, but a token has only {} experts to choose "
                                                 "from",
                                                 rule.chosen, eligible)};
  }
  return std::nullopt;
}

}  // namespace lockstep
