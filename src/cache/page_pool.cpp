#include "cache/page_pool.h"

namespace tickwise {

PagePool::PagePool(int pages) : size_(pages) {}

PageCounts PagePool::counts() const {
  const int free = size_ - touched() + static_cast<int>(freed_.size());
  return {.free = free, .in_use = size_ - free - cached_, .cached = cached_};
}

PageId PagePool::take_free() {
  if (freed_.empty()) {
    pages_.push_back({.holders = 1});
    return touched() - 1;
  }
  const PageId page = freed_.back();
  freed_.pop_back();
  pages_[page].holders = 1;
  return page;
}

void PagePool::hold(PageId page) {
  if (pages_[page].holders++ == 0) unlink(page);
}

void PagePool::release(PageId page, bool keep) {
  if (--pages_[page].holders > 0) return;
  if (!keep) {
    freed_.push_back(page);
    return;
  }
  pages_[page].older = newest_;
  pages_[page].newer = kNone;
  (newest_ == kNone ? oldest_ : pages_[newest_].newer) = page;
  newest_ = page;
  ++cached_;
}

void PagePool::free_cached(PageId page) {
  unlink(page);
  freed_.push_back(page);
}

std::vector<PageId> PagePool::cached_pages() const {
  std::vector<PageId> cached;
  for (PageId page = oldest_; page != kNone; page = pages_[page].newer) cached.push_back(page);
  return cached;
}

void PagePool::unlink(PageId page) {
  const Page& links = pages_[page];
  (links.older == kNone ? oldest_ : pages_[links.older].newer) = links.newer;
  (links.newer == kNone ? newest_ : pages_[links.newer].older) = links.older;
  --cached_;
}

}  // namespace tickwise
