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
    make_last_page_writable(table);
  }
  while (table.held() < pages_for(end) && available() > 0) table.pages_.push_back(allocate());
  return std::min(end, table.held() * kPageTokens);
}

void PageCache::make_last_page_writable(PageTable& table) {
  PageId& page = table.pages_[table.computed_ / kPageTokens];
  if (pool_.holders(page) == 1) {
    if (!contents_[page].label) return;
    // With no page to copy to, this one is evicted in favour of its only holder.
    if (available() == 0) {
      evict(page);
      return;
    }
  }
  const PageId copy = allocate();
  ops_.push_back({.kind = PageOp::Kind::Copy, .page = copy, .source = page});
  drop(std::exchange(page, copy));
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

void PageCache::release(PageTable& table, Tokens tokens) {
  const int last = table.computed_ / kPageTokens;
  const Tokens tail = page_tokens(tokens.first(table.computed_), last);
  if (options_.share && !tail.empty()) {
    // Of a page that forks share, the last holder labels what it has made of it.
    const PageId page = table.pages_[last];
    if (!contents_[page].label && pool_.holders(page) == 1) publish(page, make_label(table.key(tokens, last), tail));
  }
  for (; !table.pages_.empty(); table.pages_.pop_back()) drop(table.pages_.back());
  table.computed_ = 0;
}

void PageCache::begin_restore(const PageLabel& label) {
  PageOp op{.kind = PageOp::Kind::Restore, .label = label};
  op.page = allocate();
  ops_.push_back(op);
}

void PageCache::save_some(int count) {
  for (auto entry = unsaved_.begin(); entry != unsaved_.end() && count > 0; ++entry, --count) {
    ops_.push_back({.kind = PageOp::Kind::Save, .page = entry->second, .label = *contents_[entry->second].label});
  }
}

void PageCache::settle(const PageOp& op, PageOpStatus status) {
  if (op.kind == PageOp::Kind::Copy) {
    // Its sequence counts those tokens as computed, and may have been forked or cached since.
    if (status != PageOpStatus::Done) fail(Status::Unknown, "page {} was not copied: the cache is unsound", op.source);
    return;
  }
  if (status == PageOpStatus::Done) {
    options_.snapshots->insert(op.label);
  } else {
    options_.snapshots->erase(op.label);
    if (status == PageOpStatus::Failed && options_.evicted != nullptr) options_.evicted->add(op.label);
  }
  if (op.kind == PageOp::Kind::Restore) {
    if (status == PageOpStatus::Done) publish(op.page, op.label);
    return;
  }
  if (status == PageOpStatus::Busy || contents_[op.page].label != op.label) return;
  unsaved_.erase(contents_[op.page].serial);
  if (!in_use(op.page) && !worth_keeping(op.page)) {
    unlabel(op.page);
    pool_.free_cached(op.page);
  }
}

PageId PageCache::allocate() {
  if (counts().free == 0) {
    const PageId oldest = pool_.oldest_cached();
    evict(oldest);
    pool_.free_cached(oldest);
  }
  const PageId page = pool_.take_free();
  contents_.resize(pool_.touched());
  return page;
}

void PageCache::drop(PageId page) {
  const bool keep = worth_keeping(page);
  if (!keep && pool_.holders(page) == 1) unlabel(page);
  pool_.release(page, keep);
}

bool PageCache::worth_keeping(PageId page) const {
  return contents_[page].label && (options_.keep_unused || unsaved_.contains(contents_[page].serial));
}

PageId PageCache::publish(PageId page, const PageLabel& label) {
  const PrefixIndex::Match match = index_.longest(label.parent, label.tokens());
  if (match.length == label.count) return match.page;
  if (match.length > 0 && match.length == match.label->count) {
    // This page holds all of that one's tokens and more.
    unlabel(match.page);
    if (!in_use(match.page)) pool_.free_cached(match.page);
  }
  index_.insert(label, page);
  contents_[page] = {label, ++serial_};
  if (options_.write_through && options_.snapshots != nullptr && !options_.snapshots->covers(label)) {
    unsaved_.emplace(serial_, page);
  }
  return page;
}

void PageCache::unlabel(PageId page) {
  Content& content = contents_[page];
  if (!content.label) return;
  index_.erase(*content.label);
  unsaved_.erase(content.serial);
  content = {};
}

void PageCache::save(PageId page) {
  const PageLabel& label = *contents_[page].label;
  if (options_.snapshots == nullptr || options_.snapshots->covers(label)) return;
  // Listed at once, so that a sequence later in the same plan does not compute it again.
  options_.snapshots->insert(label);
  ops_.push_back({.kind = PageOp::Kind::Save, .page = page, .label = label});
}

void PageCache::evict(PageId page) {
  ++evictions_;
  if (options_.evicted != nullptr) options_.evicted->add(*contents_[page].label);
  save(page);
  unlabel(page);
}

void PageCache::audit(std::span<const PageTable* const> tables) const {
  const auto check = [](bool holds, PageId page, const char* fault) {
    if (!holds) fail(Status::Unknown, "page audit: page {} {}", page, fault);
  };
  std::vector<int> holders(pool_.touched());
  for (const PageTable* table : tables) {
    if (table->held() != pages_for(table->computed_)) {
      fail(Status::Unknown, "page audit: {} pages are held for {} tokens", table->held(), table->computed_);
    }
    for (const PageId page : table->pages_) ++holders[page];
  }
  std::vector<int> listed(pool_.touched());
  for (const PageId page : pool_.freed_pages()) {
    ++listed[page];
    check(!contents_[page].label, page, "is free but labelled");
  }
  const std::vector<PageId> cached = pool_.cached_pages();
  for (const PageId page : cached) {
    ++listed[page];
    check(worth_keeping(page), page, "is cached for no reason");
  }
  std::size_t labelled = 0;
  for (PageId page = 0; page < pool_.touched(); ++page) {
    check(holders[page] == pool_.holders(page), page, "has a wrong count of holders");
    check(listed[page] == (holders[page] == 0 ? 1 : 0), page, "is not in exactly one state");
    if (contents_[page].label) ++labelled;
  }
  for (const auto& [serial, page] : unsaved_) check(contents_[page].serial == serial, page, "waits for a stale save");
  if (labelled != index_.size() || std::ssize(cached) != counts().cached) {
    fail(Status::Unknown, "page audit: the index or the count of cached pages disagrees with the pages");
  }
}

}  // namespace tickwise
