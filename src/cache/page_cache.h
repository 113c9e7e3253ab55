#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/eviction_log.h"
#include "cache/page_pool.h"
#include "cache/page_table.h"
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

// One pool's pages, who holds them and what they contain: ids only, no tensors.
// A page that is labelled or has several holders is never written; a sequence that goes on inside one gets a copy.
// Whoever holds a page holds all before it and lets go from the end, so leaves are evicted first.
class PageCache {
 public:
  explicit PageCache(const PageCacheOptions& options) : options_(options), pool_(options.pages) {}

  int size() const { return pool_.size(); }
  PageCounts counts() const { return pool_.counts(); }
  // Pages that a prompt could match, in use or not.
  int indexed() const { return static_cast<int>(index_.size()); }
  // How many times a page's tokens have had to make room for others.
  std::int64_t evictions() const { return evictions_; }
  // Pages that can be had without taking them from a holder.
  int available() const { return size() - counts().in_use; }
  // Pages that only this table holds.
  int held_alone(const PageTable& table) const;

  // Looks for the page with that number in the sequence, in the pool and in the store.
  PrefixIndex::Match find_live(const PageTable& table, Tokens tokens, int page) const;
  PrefixIndex::Match find_snapshot(const PageTable& table, Tokens tokens, int page) const;
  // How many of that page's tokens the pool has given up lately.
  int find_evicted(const PageTable& table, Tokens tokens, int page) const;
  // Whether the pool or the store has these tokens followed by more, or had them.
  bool has_seen_more(const PageTable& table, Tokens tokens) const;

  // The next two take pages below this one. All others are free.
  PageId touched() const { return pool_.touched(); }
  bool in_use(PageId page) const { return pool_.holders(page) > 0; }
  bool is_cached(PageId page) const { return !in_use(page) && contents_[page].label; }

  // Moves the table's computed tokens as far into `tokens` as the pool's pages reach.
  void attach(PageTable& table, Tokens tokens);
  // Gives an empty table the first `count` computed tokens of another.
  void fork(const PageTable& from, PageTable& to, int count);

  // How many available pages reserve() needs to reach `end`.
  int pages_needed(const PageTable& table, int end) const;
  // Of `count` more pages, how many would be used for the first time, and how many would be saved to make room.
  int fresh_among(int count) const;
  int saves_among(int count) const {
    return options_.snapshots == nullptr || options_.write_through ? 0 : std::max(0, count - counts().free);
  }
  // Makes the positions from table.computed() to `end` writable, or as many as it can. Returns where those end.
  int reserve(PageTable& table, int end);
  // Records that the first `computed` of `tokens` are in the pages, and gives back what was reserved beyond them.
  void advance(PageTable& table, Tokens tokens, int computed);
  // Empties the table. What it computed stays cached.
  void release(PageTable& table, Tokens tokens);

  // Asks for a snapshot to be restored into an available page, which stays held until end_restore().
  void begin_restore(const PageLabel& label);
  void end_restore(PageId page) { drop(page); }

  int unsaved() const { return static_cast<int>(unsaved_.size()); }
  // Asks for up to `count` pages to be written through, oldest first. Nothing may be reserved before take_ops().
  void save_some(int count);

  // What has been asked for since the last call. Each must be settled.
  std::vector<PageOp> take_ops() { return std::exchange(ops_, {}); }
  const std::vector<PageOp>& pending_ops() const { return ops_; }
  void settle(const PageOp& op, PageOpStatus status);

  // Throws unless the pool and the index agree with each other and with these, which are all the tables there are.
  void audit(std::span<const PageTable* const> tables) const;

 private:
  struct Content {
    std::optional<PageLabel> label;  // Set while the page is in the index.
    std::uint64_t serial = 0;        // Its key in unsaved_, if it is there.
  };

  PageId allocate();
  void drop(PageId page);
  bool worth_keeping(PageId page) const;
  // Returns the page that holds the label's tokens from now on: this one, or one that already did.
  PageId publish(PageId page, const PageLabel& label);
  void unlabel(PageId page);
  void save(PageId page);
  void evict(PageId page);
  void make_last_page_writable(PageTable& table);

  PageCacheOptions options_;
  PagePool pool_;
  PrefixIndex index_;
  std::vector<Content> contents_;  // By page.
  std::map<std::uint64_t, PageId> unsaved_;
  std::uint64_t serial_ = 0;
  std::int64_t evictions_ = 0;
  std::vector<PageOp> ops_;
};

}  // namespace tickwise
