#include "cache/state_cache.h"

#include "base/error.h"

namespace tickwise {

int StateCache::furthest(const PageTable& table, Tokens tokens, int least, Where where) const {
  if (!options_.share || std::ssize(tokens) <= least) return least;
  const PrefixIndex* snapshots = where == Where::PoolOrStore ? options_.snapshots : nullptr;
  for (int page = static_cast<int>(tokens.size()) / kPageTokens; page >= least / kPageTokens; --page) {
    const PageKey parent = table.key(tokens, page);
    const Tokens tail = page_tokens(tokens, page);
    int length = index_.longest_state(parent, tail);
    if (snapshots != nullptr) length = std::max(length, snapshots->longest_state(parent, tail));
    if (length >= 0) return std::max(least, page * kPageTokens + length);
  }
  return least;
}

PageLabel StateCache::label_of(const PageTable& table, Tokens tokens) {
  const int page = static_cast<int>(tokens.size()) / kPageTokens;
  return make_state_label(table.key(tokens, page), page_tokens(tokens, page));
}

void StateCache::attach(StateHold& hold, const PageTable& table, Tokens tokens) {
  const PageLabel label = label_of(table, tokens);
  const PrefixIndex::Match match = index_.longest(label.parent, label.tokens());
  if (match.length != label.count) fail(Status::Unknown, "no slot has the state after {} tokens", tokens.size());
  pool_.hold(match.page);
  release(hold);
  hold.slot_ = match.page;
  hold.position_ = static_cast<int>(tokens.size());
}

void StateCache::fork(const StateHold& from, StateHold& to) {
  if (from.position_ == 0) return;
  to = from;
  pool_.hold(*to.slot_);
}

bool StateCache::takes_slot(const StateHold& hold) const {
  return !hold.slot_ || pool_.holders(*hold.slot_) > 1 || contents_[*hold.slot_].label;
}

bool StateCache::can_reserve(const StateHold& hold) const {
  return available() > 0 || (hold.slot_ && pool_.holders(*hold.slot_) == 1);
}

void StateCache::reserve(StateHold& hold) {
  if (hold.slot_) {
    make_writable(*hold.slot_, hold.position_);
  } else {
    hold.slot_ = allocate();
  }
}

void StateCache::keep(const StateHold& hold, const PageTable& table, Tokens tokens) {
  if (!options_.share || hold.position_ == 0 || contents_[*hold.slot_].label) return;
  publish(*hold.slot_, label_of(table, tokens.first(hold.position_)), hold.position_);
}

void StateCache::release(StateHold& hold) {
  if (hold.slot_) drop(*hold.slot_);
  hold = {};
}

void StateCache::audit(std::span<const StateHold* const> holds) const {
  std::vector<int> holders(touched());
  for (const StateHold* hold : holds) {
    if (!hold->slot_) {
      if (hold->position_ > 0) fail(Status::Unknown, "slot audit: no slot is held for {} tokens", hold->position_);
      continue;
    }
    ++holders[*hold->slot_];
    const Content& content = contents_[*hold->slot_];
    if (content.label && content.position != hold->position_) {
      fail(Status::Unknown, "slot audit: slot {} was written while it was kept", *hold->slot_);
    }
  }
  audit_holders(holders);
}

}  // namespace tickwise
