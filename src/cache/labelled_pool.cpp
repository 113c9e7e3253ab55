#include "cache/labelled_pool.h"

#include "base/error.h"

namespace tickwise {

void LabelledPool::begin_restore(const PageLabel& label, int position) {
  PageOp op{.kind = PageOp::Kind::Restore, .label = label, .position = position};
  op.page = allocate();
  ops_.push_back(op);
}

void LabelledPool::drop_cached() {
  while (counts().cached > 0) {
    const PageId page = pool_.oldest_cached();
    unlabel(page);
    pool_.free_cached(page);
  }
}

void LabelledPool::save_some(int count) {
  for (auto entry = unsaved_.begin(); entry != unsaved_.end() && count > 0; ++entry, --count) {
    ops_.push_back(save_op(entry->second));
  }
}

void LabelledPool::settle(const PageOp& op, PageOpStatus status) {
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
    if (status == PageOpStatus::Done) publish(op.page, op.label, op.position);
    return;
  }
  if (status == PageOpStatus::Busy || contents_[op.page].label != op.label) return;
  unsaved_.erase(contents_[op.page].serial);
  if (!in_use(op.page) && !worth_keeping(op.page)) {
    unlabel(op.page);
    pool_.free_cached(op.page);
  }
}

PageId LabelledPool::allocate() {
  if (counts().free == 0) {
    const PageId oldest = pool_.oldest_cached();
    evict(oldest);
    pool_.free_cached(oldest);
  }
  const PageId page = pool_.take_free();
  contents_.resize(pool_.touched());
  return page;
}

void LabelledPool::drop(PageId page) {
  const bool keep = worth_keeping(page);
  if (!keep && pool_.holders(page) == 1) unlabel(page);
  pool_.release(page, keep);
}

bool LabelledPool::worth_keeping(PageId page) const {
  return contents_[page].label && (options_.keep_unused || unsaved_.contains(contents_[page].serial));
}

PageId LabelledPool::publish(PageId page, const PageLabel& label, int position) {
  const PrefixIndex::Match match = index_.longest(label.parent, label.tokens());
  if (match.length == label.count) return match.page;
  if (match.length > 0 && match.length == match.label->count) {
    // This page holds all of that one's tokens and more.
    unlabel(match.page);
    if (!in_use(match.page)) pool_.free_cached(match.page);
  }
  index_.insert(label, page);
  contents_[page] = {label, ++serial_, position};
  if (options_.write_through && options_.snapshots != nullptr && !options_.snapshots->covers(label)) {
    unsaved_.emplace(serial_, page);
  }
  return page;
}

void LabelledPool::unlabel(PageId page) {
  Content& content = contents_[page];
  if (!content.label) return;
  index_.erase(*content.label);
  unsaved_.erase(content.serial);
  content = {};
}

PageOp LabelledPool::save_op(PageId page) const {
  const Content& content = contents_[page];
  return {.kind = PageOp::Kind::Save, .page = page, .label = *content.label, .position = content.position};
}

void LabelledPool::save(PageId page) {
  const PageLabel& label = *contents_[page].label;
  if (options_.snapshots == nullptr || options_.snapshots->covers(label)) return;
  // Listed at once, so that a sequence later in the same plan does not compute it again.
  options_.snapshots->insert(label);
  ops_.push_back(save_op(page));
}

void LabelledPool::evict(PageId page) {
  ++evictions_;
  if (options_.evicted != nullptr) options_.evicted->add(*contents_[page].label);
  save(page);
  unlabel(page);
}

void LabelledPool::make_writable(PageId& page, int position) {
  if (pool_.holders(page) == 1) {
    if (!contents_[page].label) return;
    // With no page to copy to, this one is evicted in favour of its only holder.
    if (available() == 0) {
      evict(page);
      return;
    }
  }
  const PageId copy = allocate();
  ops_.push_back({.kind = PageOp::Kind::Copy, .page = copy, .source = page, .position = position});
  drop(std::exchange(page, copy));
}

void LabelledPool::audit_holders(std::span<const int> holders) const {
  const auto check = [](bool holds, PageId page, const char* fault) {
    if (!holds) fail(Status::Unknown, "page audit: page {} {}", page, fault);
  };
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
