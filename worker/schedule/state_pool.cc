#include "worker/schedule/state_pool.h"

namespace lockstep {

StatePool::StatePool(int slots) : slots_({.pages = slots}), unwritten_(slots) {}

std::optional<int> StatePool::begin_snapshot(PageKey key) {
  if (has(key) || idle() == 0) return std::nullopt;
  const int slot = slots_.allocate();
  slots_.publish(slot, key);
  unwritten_[slot] = true;
  return slot;
}

std::optional<int> StatePool::find(PageKey key) const {
  const std::optional<int> slot = slots_.find(key);
  return slot && !unwritten_[*slot] ? slot : std::nullopt;
}

int StatePool::match(std::span<const PageKey> keys) const {
  int count = static_cast<int>(keys.size());
  while (count > 0 && !find(keys[count - 1])) --count;
  return count;
}

}  // namespace lockstep
