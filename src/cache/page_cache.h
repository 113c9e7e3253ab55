#pragma once

#include <span>

#include "cache/labelled_pool.h"
#include "cache/page_table.h"

namespace tickwise {

// One pool's pages, who holds them and what they contain: ids only, no tensors.
// A sequence that goes on inside a page that is labelled or has several holders gets a copy.
// Whoever holds a page holds all before it and lets go from the end, so leaves are evicted first.
class PageCache : public LabelledPool {
 public:
  using LabelledPool::LabelledPool;

  // Pages that only this table holds.
  int held_alone(const PageTable& table) const;

  // Looks for the page with that number in the sequence, in the pool and in the store.
  PrefixIndex::Match find_live(const PageTable& table, Tokens tokens, int page) const;
  PrefixIndex::Match find_snapshot(const PageTable& table, Tokens tokens, int page) const;
  // How many of that page's tokens the pool has given up lately.
  int find_evicted(const PageTable& table, Tokens tokens, int page) const;
  // Whether the pool or the store has these tokens followed by more, or had them.
  bool has_seen_more(const PageTable& table, Tokens tokens) const;
  // How far into `tokens` the table's pages and those in `where` go.
  int reach(const PageTable& table, Tokens tokens, Where where) const;

  // Moves the table's computed tokens as far into `tokens` as the pool's pages reach.
  void attach(PageTable& table, Tokens tokens);
  // Takes the table back to its first `count` computed tokens.
  void rewind(PageTable& table, int count);
  // Gives an empty table the first `count` computed tokens of another.
  void fork(const PageTable& from, PageTable& to, int count);

  // How many available pages reserve() needs to reach `end`.
  int pages_needed(const PageTable& table, int end) const;
  // Of `count` more pages, how many would be used for the first time.
  int fresh_among(int count) const;
  // Makes the positions from table.computed() to `end` writable, or as many as it can. Returns where those end.
  int reserve(PageTable& table, int end);
  // Records that the first `computed` of `tokens` are in the pages, and gives back what was reserved beyond them.
  void advance(PageTable& table, Tokens tokens, int computed);
  // Lets others find the table's last page although it is not full.
  void publish_tail(const PageTable& table, Tokens tokens);
  // Empties the table. What it computed stays cached.
  void release(PageTable& table, Tokens tokens);

  // Throws unless the pool and the index agree with each other and with these, which are all the tables there are.
  void audit(std::span<const PageTable* const> tables) const;
};

}  // namespace tickwise
