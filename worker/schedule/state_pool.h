#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/schedule/page_pool.h"

namespace lockstep {

// The slots of recurrent state. Each is a running sequence's, or holds a snapshot: the state after
// some whole chunks of a prompt. They are held and evicted as pages are.
class StatePool {
 public:
  explicit StatePool(int slots);

  int size() const { return slots_.size(); }
  int idle() const { return slots_.idle(); }
  bool is_idle(int slot) const { return slots_.is_idle(slot); }

  // As in PagePool.
  int allocate() { return slots_.allocate(); }
  void hold(int slot) { slots_.hold(slot); }
  void release(int slot) { slots_.release(slot); }

  // A held slot for a step to write a snapshot in. Nothing if it has the key, or no idle slot.
  std::optional<int> begin_snapshot(PageKey key);
  // That step has retired.
  void end_snapshot(int slot) { unwritten_[slot] = false; }

  // Whether the snapshot exists, or will once the steps in flight retire.
  bool has(PageKey key) const { return slots_.find(key).has_value(); }
  // Only one that exists.
  std::optional<int> find(PageKey key) const;
  // How many of `keys` lead up to the last that find() knows.
  int match(std::span<const PageKey> keys) const;

 private:
  PagePool slots_;
  std::vector<bool> unwritten_;
};

}  // namespace lockstep
