#include "cache/page_cache.h"

#include <algorithm>

#include "base/error.h"

namespace tickwise {

int PageCache::held_alone(const PageTable& table) const {
  return static_cast<int>(std::ranges::count_if(table.pages_, [&](PageId page) { return pool_.holders(page) == 1; }));
}

PrefixIndex::Match PageCache::find_live(const PageTable& table, Tokens tokens, int page) const {
  const Tokens sought = page_tokens(tokens, page);
  if (!options_.share || sought.empty()) return {};
  return index_.longest(table.key(tokens, page), sought);
}

PrefixIndex::Match PageCache::find_snapshot(const PageTable& table, Tokens tokens, int page) const {
  const Tokens sought = page_tokens(tokens, page);
  if (options_.snapshots == nullptr || sought.empty()) return {};
  return options_.snapshots->longest(table.key(tokens, page), sought);
}

int PageCache::find_evicted(const PageTable& table, Tokens tokens, int page) const {
  if (options_.evicted == nullptr) return 0;
  return options_.evicted->longest(table.key(tokens, page), page_tokens(tokens, page));
}

bool PageCache::has_seen_more(const PageTable& table, Tokens tokens) const {
  const int page = static_cast<int>(tokens.size()) / kPageTokens;
  const PageKey parent = table.key(tokens, page);
  const Tokens tail = page_tokens(tokens, page);
  return index_.continues(parent, tail) ||
         (options_.snapshots != nullptr && options_.snapshots->continues(parent, tail)) ||
         (options_.evicted != nullptr && options_.evicted->continues(parent, tail));
}

int PageCache::reach(const PageTable& table, Tokens tokens, Where where) const {
  for (int page = table.computed_ / kPageTokens;; ++page) {
    int length = find_live(table, tokens, page).length;
    if (where == Where::PoolOrStore) length = std::max(length, find_snapshot(table, tokens, page).length);
    if (length < kPageTokens) return std::max(table.computed_, page * kPageTokens + length);
  }
}

void PageCache::attach(PageTable& table, Tokens tokens) {
  while (true) {
    const int page = table.computed_ / kPageTokens;
    const PrefixIndex::Match match = find_live(table, tokens, page);
    if (match.length <= table.computed_ % kPageTokens) return;
    pool_.hold(match.page);
    if (page < table.held()) {
      drop(std::exchange(table.pages_[page], match.page));
    } else {
      table.pages_.push_back(match.page);
    }
    table.computed_ = page * kPageTokens + match.length;
  }
}

void PageCache::rewind(PageTable& table, int count) {
  for (; table.held() > pages_for(count); table.pages_.pop_back()) drop(table.pages_.back());
  table.computed_ = count;
}

void PageCache::fork(const PageTable& from, PageTable& to, int count) {
  to.pages_.assign(from.pages_.begin(), from.pages_.begin() + pages_for(count));
  to.computed_ = count;
  const std::size_t common_keys = std::min<std::size_t>(count / kPageTokens + 1, from.keys_.size());
  if (to.keys_.size() < common_keys) to.keys_.assign(from.keys_.begin(), from.keys_.begin() + common_keys);
  for (const PageId page : to.pages_) pool_.hold(page);
}

int PageCache::pages_needed(const PageTable& table, int end) const {
  const bool copies =
      table.computed_ % kPageTokens != 0 && pool_.holders(table.pages_[table.computed_ / kPageTokens]) > 1;
  return std::max(0, pages_for(end) - table.held()) + (copies ? 1 : 0);
}

int PageCache::fresh_among(int count) const {
  return std::clamp(count - static_cast<int>(pool_.freed_pages().size()), 0, size() - pool_.touched());
}

int PageCache::reserve(PageTable& table, int end) {
  if (table.computed_ % kPageTokens != 0) {
    if (pages_needed(table, table.computed_) > available()) return table.computed_;
    make_writable(table.pages_[table.computed_ / kPageTokens]);
  }
  while (table.held() < pages_for(end) && available() > 0) table.pages_.push_back(allocate());
  return std::min(end, table.held() * kPageTokens);
}

void PageCache::advance(PageTable& table, Tokens tokens, int computed) {
  for (; table.held() > pages_for(computed); table.pages_.pop_back()) drop(table.pages_.back());
  for (int number = table.computed_ / kPageTokens; options_.share && number < computed / kPageTokens; ++number) {
    PageId& page = table.pages_[number];
    const PageId kept = publish(page, make_label(table.key(tokens, number), page_tokens(tokens, number)));
    if (kept == page) continue;
    // Another sequence computed the same bits meanwhile.
    pool_.hold(kept);
    drop(std::exchange(page, kept));
  }
  table.computed_ = computed;
}

void PageCache::publish_tail(const PageTable& table, Tokens tokens) {
  const int last = table.computed_ / kPageTokens;
  const Tokens tail = page_tokens(tokens.first(table.computed_), last);
  if (options_.share && !tail.empty()) {
    // Of a page that forks share, the last holder labels what it has made of it.
    const PageId page = table.pages_[last];
    if (!contents_[page].label && pool_.holders(page) == 1) publish(page, make_label(table.key(tokens, last), tail));
  }
}

void PageCache::release(PageTable& table, Tokens tokens) {
  publish_tail(table, tokens);
  rewind(table, 0);
}

void PageCache::audit(std::span<const PageTable* const> tables) const {
  std::vector<int> holders(pool_.touched());
  for (const PageTable* table : tables) {
    if (table->held() != pages_for(table->computed_)) {
      fail(Status::Unknown, "page audit: {} pages are held for {} tokens", table->held(), table->computed_);
    }
    for (const PageId page : table->pages_) ++holders[page];
  }
  audit_holders(holders);
}

}  // namespace tickwise
