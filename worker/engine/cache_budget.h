#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/cache_group.h"
#include "base/engine.h"
#include "base/error.h"

namespace lockstep {

// A device just before its caches are allocated, in bytes.
struct DeviceUse {
  bool gpu = false;
  Parallelism parallelism;
  int64_t total = 0;
  int64_t free = 0;
  int64_t weights = 0;
  int64_t working = 0;  // a step's scratch, and the backend's workspace
};

// What the caches may take. It may be negative.
int64_t cache_allowance(const DeviceUse& use, const EngineOptions& options);

struct CacheDemand {
  struct Group {
    int window = 0;
    int64_t page_bytes = 0;
    int max_pages = 0;  // the most that the group's tensors can index
  };

  std::vector<Group> groups;
  int64_t position_bytes = 0;  // of other tables that grow with the context
  int max_step_tokens = 0;
  int model_limit = 0;  // the model's own context
  std::optional<int> max_model_len;
};

struct CacheBudget {
  int max_model_len = 0;
  std::vector<CacheGroup> groups;
  int state_slots = 0;  // of a recurrent model
};

// Divides `bytes` among the groups so that a sequence of full length can always finish. A context
// that does not fit is lowered if the user did not set it, and refused if they did.
Result<CacheBudget> divide_cache(const CacheDemand& demand, int64_t bytes);

// In its place, for a recurrent model. Any context fits once one slot does.
Result<CacheBudget> divide_states(int64_t slot_bytes, int context, const EngineOptions& options,
                                  int64_t bytes);

// From what each rank can hold, what each attention group of `group_ranks` will. One page table
// serves a group, so its ranks hold as many pages and slots as the one with the fewest. A request
// may go to any group, so all take the shortest context.
std::vector<CacheBudget> common_budgets(std::span<const CacheBudget> ranks, int group_ranks);

}  // namespace lockstep
