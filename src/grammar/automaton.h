#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/effort.h"

namespace tickwise::grammar {

// Valid input that no grammar of ours can hold an answer to. Its text says why.
struct Unenforceable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A set of texts, as a deterministic automaton over characters. From every state an accepting one can be reached, so a
// model that follows it never meets a dead end.
class Automaton {
 public:
  static constexpr std::size_t kMaxStates = 4096;

  struct Edge {
    char32_t first;
    char32_t last;
    int to;
  };

  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // Sorted, and apart.
  };

  // Holds no text.
  Automaton() = default;
  // The first is the start. Drops dead ends, and merges states that are plainly alike.
  explicit Automaton(std::vector<State> states);

  // Finds the states from a description. `visit(key, go)` calls `go(first, last, next_key)` for each edge, in order,
  // and returns whether the state accepts.
  template <class Key, class Visit>
  static Automaton explore(const Key& start, const Visit& visit);
  static Automaton any_run_of(const CharSet& characters);
  static Automaton one_of(const std::vector<std::string>& texts);

  const std::vector<State>& states() const { return states_; }
  bool empty() const { return states_.empty(); }
  bool matches(std::string_view text) const;
  // In characters. Unset where there is no bound.
  std::optional<int> longest() const;
  // The most characters after which a text may be incomplete. Unset also if a complete text can become incomplete.
  std::optional<int> longest_incomplete() const;
  int shortest() const;

  Automaton intersect(const Automaton& other) const;
  Automaton complement() const;
  Automaton with_length(int least, std::optional<int> most) const;

 private:
  std::optional<int> longest_path(bool through_accepting) const;

  std::vector<State> states_;
};

template <class Key, class Visit>
Automaton Automaton::explore(const Key& start, const Visit& visit) {
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  std::vector<State> states;
  while (states.size() < keys.size()) {
    State state;
    state.accepts = visit(*keys[states.size()], [&](char32_t first, char32_t last, const Key& next) {
      count_growth();
      const auto [entry, is_new] = numbers.try_emplace(next, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&entry->first);
      if (keys.size() > kMaxStates) throw Unenforceable("it needs over " + std::to_string(kMaxStates) + " states");
      state.edges.push_back({first, last, entry->second});
    });
    states.push_back(std::move(state));
  }
  return Automaton(std::move(states));
}

// What a text must be. Lengths stand apart, since an automaton needs states for each character that it counts.
struct TextShape {
  std::optional<Automaton> pattern;
  int least = 0;
  std::optional<int> most;

  void narrow(const TextShape& other);
  bool matches(std::string_view text) const;
  Automaton as_automaton() const;
};

// Of valid UTF-8.
std::u32string characters_of(std::string_view text);

}  // namespace tickwise::grammar
