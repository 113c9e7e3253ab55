#pragma once

#include <optional>
#include <span>

#include "cache/labelled_pool.h"
#include "cache/page_table.h"

namespace tickwise {

// One sequence's hold on a state slot. Only StateCache changes it.
class StateHold {
 public:
  std::optional<int> slot() const { return slot_; }
  // The slot has the state after so many tokens.
  int position() const { return position_; }

 private:
  friend class StateCache;

  std::optional<int> slot_;
  int position_ = 0;
};

// A back end's state slots, who holds them and whose state they contain. A state cannot be taken back, so it serves
// only the tokens that it ends at. Keeping one labels its slot, and whoever goes on from there gets a copy.
// The methods take the sequence's page table for its keys.
class StateCache : public LabelledPool {
 public:
  using LabelledPool::LabelledPool;

  // The longest prefix of `tokens` whose state is in `where`, or `least` if none is longer than that.
  int furthest(const PageTable& table, Tokens tokens, int least, Where where) const;
  // The label of the state after exactly these tokens.
  static PageLabel label_of(const PageTable& table, Tokens tokens);

  // Exchanges the hold for the state after these tokens, which must be in the pool.
  void attach(StateHold& hold, const PageTable& table, Tokens tokens);
  // Gives an empty hold the state of another.
  void fork(const StateHold& from, StateHold& to);

  // Whether reserve() would take another slot if it could.
  bool takes_slot(const StateHold& hold) const;
  bool can_reserve(const StateHold& hold) const;
  // Gives the hold a slot that it may write. With none to spare, a kept state is evicted in favour of its only holder.
  void reserve(StateHold& hold);
  // Records that a batch has moved the reserved slot on.
  static void advance(StateHold& hold, int position) { hold.position_ = position; }
  // Lets others find the hold's state, of which `tokens` are the sequence's.
  void keep(const StateHold& hold, const PageTable& table, Tokens tokens);
  // Empties the hold. A state that was kept stays cached.
  void release(StateHold& hold);

  // Throws unless the pool and the index agree with each other and with these, which are all the holds there are.
  void audit(std::span<const StateHold* const> holds) const;
};

}  // namespace tickwise
