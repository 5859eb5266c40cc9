#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/core/memory_estimate.h"

namespace lockstep {

// Decides how a model splits over ranks of given memory. In each call `usable` holds the bytes that
// each rank may take, and split_replica() must accept the parallelism.
class ShardSizer {
 public:
  using Shares = std::vector<int>;  // as in split_replica()

  // Both must outlive this.
  ShardSizer(const ModelSpec& spec, const EngineOptions& options, Parallelism parallelism,
             bool gpu);

  // An even split if it holds the whole context; else `held` if that fits; else the one of even and
  // proportional that holds the longer context. Nothing if none fits.
  const std::optional<Shares>& choose(const std::vector<int64_t>& usable, const Shares& held = {});

  // Says what ranks need, when choose() finds nothing for them.
  std::string shortfall(std::span<const int64_t> usable) const;

 private:
  std::optional<Shares> compute(std::span<const int64_t> usable, const Shares& held) const;
  std::optional<int> context(Parallelism parallelism, std::span<const int64_t> usable,
                             const Shares& shares) const;
  Shares proportional(std::span<const int64_t> usable) const;
  std::vector<std::string> flags_that_fit(int64_t usable) const;

  const ModelSpec& spec_;
  const Parallelism parallelism_;
  const MemoryEstimate estimate_;
  // A large cluster has few kinds of device, so it asks the same question again and again.
  std::map<std::pair<std::vector<int64_t>, Shares>, std::optional<Shares>> answers_;
};

}  // namespace lockstep
