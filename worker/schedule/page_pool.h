#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/cache_group.h"
#include "worker/schedule/page_key.h"

namespace lockstep {

// The pages of one cache group. A page is in use while it has a holder. Otherwise it is idle, and
// an idle page with a key can be found and held again until it is evicted. Every call is O(1).
class PagePool {
 public:
  explicit PagePool(CacheGroup group);

  int window() const { return group_.window; }
  int size() const { return group_.pages; }
  int idle() const { return idle_; }
  bool is_idle(PageId page) const { return pages_[page].holders == 0; }

  // A page to write, with one holder: an idle page without a key if there is one, or else the one
  // that has been idle longest. Favoured pages go last, unless three quarters of the pool are idle
  // ones. Needs idle() > 0.
  PageId allocate();

  void hold(PageId page);
  void release(PageId page);

  // Makes a held page findable; nobody may write it again. It replaces an older page with that key,
  // so that a prefix computed again counts as recently used.
  void publish(PageId page, PageKey key);
  std::optional<PageId> find(PageKey key) const;

  // Favours the page with that key, if there is one, until the key is evicted.
  void favour(PageKey key);

 private:
  struct Page {
    int holders = 0;
    std::optional<PageKey> key;
    bool favoured = false;
    // Neighbours in a ring of idle pages. The favoured ones have a ring of their own.
    PageId before = 0;
    PageId after = 0;
  };

  struct KeyHash {
    size_t operator()(PageKey key) const noexcept { return key.low; }
  };

  // A ring's extra element. Pages are allocated from just after it.
  PageId anchor(bool favoured) const { return group_.pages + (favoured ? 1 : 0); }
  void link(PageId page);
  void unlink(PageId page);
  void forget(PageId page);
  void requeue(PageId page, bool favoured);

  CacheGroup group_;
  std::vector<Page> pages_;
  std::unordered_map<PageKey, PageId, KeyHash> index_;
  int idle_ = 0;
  int idle_favoured_ = 0;
};

}  // namespace lockstep
