#include "worker/schedule/page_pool.h"

#include "base/check.h"

namespace lockstep {

PagePool::PagePool(CacheGroup group) : group_(group), pages_(group.pages + 2) {
  for (const PageId ring : {anchor(false), anchor(true)}) {
    pages_[ring].before = pages_[ring].after = ring;
  }
  for (PageId page = size() - 1; page >= 0; --page) link(page);
  index_.reserve(size());
}

PageId PagePool::allocate() {
  LS_CHECK(idle_ > 0);
  PageId page = pages_[anchor(false)].after;
  const bool crowded = idle_favoured_ > size() - size() / 4;
  if (page == anchor(false) || (crowded && pages_[page].key)) page = pages_[anchor(true)].after;
  hold(page);
  forget(page);
  return page;
}

void PagePool::hold(PageId page) {
  if (pages_[page].holders++ == 0) unlink(page);
}

void PagePool::release(PageId page) {
  LS_CHECK(!is_idle(page));
  if (--pages_[page].holders == 0) link(page);
}

void PagePool::publish(PageId page, PageKey key) {
  LS_CHECK(!is_idle(page) && !pages_[page].key);
  if (const auto older = find(key)) {
    pages_[page].favoured = pages_[*older].favoured;
    forget(*older);
  }
  pages_[page].key = key;
  index_.emplace(key, page);
}

std::optional<PageId> PagePool::find(PageKey key) const {
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  return found->second;
}

void PagePool::favour(PageKey key) {
  if (const auto page = find(key)) requeue(*page, true);
}

// A page worth keeping goes to the end of the line, and any other to its front.
void PagePool::link(PageId page) {
  const PageId ring = anchor(pages_[page].favoured);
  const PageId before = pages_[page].key ? pages_[ring].before : ring;
  const PageId after = pages_[before].after;
  pages_[page].before = before;
  pages_[page].after = after;
  pages_[before].after = pages_[after].before = page;
  ++idle_;
  if (pages_[page].favoured) ++idle_favoured_;
}

void PagePool::unlink(PageId page) {
  const Page& entry = pages_[page];
  pages_[entry.before].after = entry.after;
  pages_[entry.after].before = entry.before;
  --idle_;
  if (entry.favoured) --idle_favoured_;
}

void PagePool::forget(PageId page) {
  std::optional<PageKey>& key = pages_[page].key;
  if (!key) return;
  index_.erase(*key);
  key.reset();
  requeue(page, false);
}

void PagePool::requeue(PageId page, bool favoured) {
  if (is_idle(page)) unlink(page);
  pages_[page].favoured = favoured;
  if (is_idle(page)) link(page);
}

}  // namespace lockstep
