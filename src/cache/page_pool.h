#pragma once

#include <vector>

#include "cache/page_op.h"

namespace tickwise {

// Counts each page's holders. A page without any is free, or cached and in line for eviction.
class PagePool {
 public:
  explicit PagePool(int pages);

  int size() const { return size_; }
  PageCounts counts() const;
  int holders(PageId page) const { return pages_[page].holders; }

  // Gives a free page its first holder. The one freed last comes first, because a page that was never used takes no
  // memory. Ids start at 0.
  PageId take_free();
  // The cached page that has gone longest without a holder.
  PageId oldest_cached() const { return oldest_; }

  // Of a page that is in use or cached.
  void hold(PageId page);
  // With its last holder gone, the page is cached if `keep`, and otherwise free.
  void release(PageId page, bool keep);
  void free_cached(PageId page);

  // Every page that was ever taken, by state.
  const std::vector<PageId>& freed_pages() const { return freed_; }
  std::vector<PageId> cached_pages() const;
  int touched() const { return static_cast<int>(pages_.size()); }

 private:
  static constexpr PageId kNone = -1;

  struct Page {
    int holders = 0;
    PageId older = kNone;  // Neighbours among the cached.
    PageId newer = kNone;
  };

  void unlink(PageId page);

  int size_;
  int cached_ = 0;
  std::vector<Page> pages_;  // Grows as pages are first taken.
  std::vector<PageId> freed_;
  PageId oldest_ = kNone;
  PageId newest_ = kNone;
};

}  // namespace tickwise
