#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/eviction_log.h"
#include "cache/page_pool.h"
#include "cache/prefix_index.h"

namespace tickwise {

struct PageCacheOptions {
  int pages = 0;
  bool share = true;                 // Label computed pages, so that other sequences find them.
  bool keep_unused = true;           // Otherwise a page without holders stays only until it is saved.
  bool write_through = false;        // Otherwise a page is saved when it is evicted.
  PrefixIndex* snapshots = nullptr;  // What the store holds. Null when there is no store.
  EvictionLog* evicted = nullptr;    // May be null.
};

enum class Where { Pool, PoolOrStore };

// What the caches of pages and of state slots have in common: holders, labels, eviction, saves and restores.
// A "page" here is either. One that is labelled or has several holders is never written.
class LabelledPool {
 public:
  explicit LabelledPool(const PageCacheOptions& options) : options_(options), pool_(options.pages) {}

  int size() const { return pool_.size(); }
  PageCounts counts() const { return pool_.counts(); }
  // Pages that a prompt could match, in use or not.
  int indexed() const { return static_cast<int>(index_.size()); }
  // How many times a page's tokens have had to make room for others.
  std::int64_t evictions() const { return evictions_; }
  // Pages that can be had without taking them from a holder.
  int available() const { return size() - counts().in_use; }
  // Of `count` more pages, how many would be saved to make room.
  int saves_among(int count) const {
    return options_.snapshots == nullptr || options_.write_through ? 0 : std::max(0, count - counts().free);
  }

  // The next two take pages below this one. All others are free.
  PageId touched() const { return pool_.touched(); }
  bool in_use(PageId page) const { return pool_.holders(page) > 0; }
  bool is_cached(PageId page) const { return !in_use(page) && contents_[page].label; }

  // Asks for a snapshot to be restored into an available page, which stays held until end_restore().
  void begin_restore(const PageLabel& label, int position = 0);
  void end_restore(PageId page) { drop(page); }

  // Frees every page that has no holder, without saving it.
  void drop_cached();

  int unsaved() const { return static_cast<int>(unsaved_.size()); }
  // Asks for up to `count` pages to be written through, oldest first. Nothing may be reserved before take_ops().
  void save_some(int count);

  // What has been asked for since the last call. Each must be settled.
  std::vector<PageOp> take_ops() { return std::exchange(ops_, {}); }
  const std::vector<PageOp>& pending_ops() const { return ops_; }
  void settle(const PageOp& op, PageOpStatus status);

 protected:
  struct Content {
    std::optional<PageLabel> label;  // Set while the page is in the index.
    std::uint64_t serial = 0;        // Its key in unsaved_, if it is there.
    int position = 0;                // As in PageOp.
  };

  PageId allocate();
  void drop(PageId page);
  // Returns the page that holds the label's tokens from now on: this one, or one that already did.
  PageId publish(PageId page, const PageLabel& label, int position = 0);
  // Lets one holder write a page, which may mean exchanging it for a copy. A shared one needs an available page.
  void make_writable(PageId& page, int position = 0);
  // Throws unless the pool and the index agree with each other and with these counts, by page.
  void audit_holders(std::span<const int> holders) const;

  PageCacheOptions options_;
  PagePool pool_;
  PrefixIndex index_;
  std::vector<Content> contents_;  // By page.

 private:
  bool worth_keeping(PageId page) const;
  PageOp save_op(PageId page) const;
  void unlabel(PageId page);
  void save(PageId page);
  void evict(PageId page);

  std::map<std::uint64_t, PageId> unsaved_;
  std::uint64_t serial_ = 0;
  std::int64_t evictions_ = 0;
  std::vector<PageOp> ops_;
};

}  // namespace tickwise
