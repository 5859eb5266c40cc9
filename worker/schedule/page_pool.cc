#include "worker/schedule/page_pool.h"

#include "base/check.h"

namespace lockstep {

PagePool::PagePool(CacheGroup group) : group_(group), pages_(group.pages + 1) {
  pages_[anchor()].before = pages_[anchor()].after = anchor();
  for (PageId page = size() - 1; page >= 0; --page) link(page);
  index_.reserve(size());
}

PageId PagePool::allocate() {
  LS_CHECK(idle_ > 0);
  const PageId page = pages_[anchor()].after;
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
  if (const auto older = find(key)) forget(*older);
  pages_[page].key = key;
  index_.emplace(key, page);
}

std::optional<PageId> PagePool::find(PageKey key) const {
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  return found->second;
}

// A page worth keeping goes to the end of the line, and any other to its front.
void PagePool::link(PageId page) {
  const PageId before = pages_[page].key ? pages_[anchor()].before : anchor();
  const PageId after = pages_[before].after;
  pages_[page].before = before;
  pages_[page].after = after;
  pages_[before].after = pages_[after].before = page;
  ++idle_;
}

void PagePool::unlink(PageId page) {
  const Page& entry = pages_[page];
  pages_[entry.before].after = entry.after;
  pages_[entry.after].before = entry.before;
  --idle_;
}

void PagePool::forget(PageId page) {
  std::optional<PageKey>& key = pages_[page].key;
  if (!key) return;
  index_.erase(*key);
  key.reset();
  if (is_idle(page)) {
    unlink(page);
    link(page);
  }
}

}  // namespace lockstep
