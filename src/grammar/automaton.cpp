#include "grammar/automaton.h"

#include <algorithm>
#include <numeric>

#include "base/utf8.h"

namespace tickwise::grammar {
namespace {

using States = std::vector<Automaton::State>;

// Gives state i the number numbers[i], or drops it for -1. Of states with one number, the first stays.
States renumbered(const States& states, const std::vector<int>& numbers) {
  States kept;
  for (std::size_t index = 0; index < states.size(); ++index) {
    if (numbers[index] != std::ssize(kept)) continue;
    std::vector<Automaton::Edge>& edges = kept.emplace_back(Automaton::State{states[index].accepts}).edges;
    for (const Automaton::Edge& edge : states[index].edges) {
      const int to = numbers[edge.to];
      if (to < 0) continue;
      if (edges.empty() || edges.back().to != to || edges.back().last + 1 != edge.first) {
        edges.push_back({edge.first, edge.last, to});
      }
      edges.back().last = edge.last;
    }
  }
  return kept;
}

States without_dead_ends(const States& states) {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> found;
  for (int index = 0; index < std::ssize(states); ++index) {
    for (const Automaton::Edge& edge : states[index].edges) sources[edge.to].push_back(index);
    if (states[index].accepts) found.push_back(index);
  }
  std::vector<int> numbers(states.size(), -1);
  while (!found.empty()) {
    const int state = found.back();
    found.pop_back();
    if (std::exchange(numbers[state], 0) < 0) found.insert(found.end(), sources[state].begin(), sources[state].end());
  }
  int next = 0;
  for (int& number : numbers) number = number < 0 ? -1 : next++;
  return renumbered(states, numbers);
}

// Merges states that have the same edges. It goes backwards, so that twin chains merge in one pass.
States with_twins_merged(const States& states) {
  std::vector<int> twin(states.size());
  std::iota(twin.begin(), twin.end(), 0);
  std::map<std::vector<int>, int> by_edges;
  for (int index = static_cast<int>(states.size()) - 1; index >= 0; --index) {
    count_step();
    std::vector<int> key = {states[index].accepts ? 1 : 0};
    for (const Automaton::Edge& edge : states[index].edges) {
      key.insert(key.end(), {static_cast<int>(edge.first), static_cast<int>(edge.last), twin[edge.to]});
    }
    twin[index] = by_edges.try_emplace(std::move(key), index).first->second;
  }
  std::map<int, int> numbers;
  for (int& state : twin) state = numbers.try_emplace(state, static_cast<int>(numbers.size())).first->second;
  return renumbered(states, twin);
}

}  // namespace

Automaton::Automaton(std::vector<State> states) : states_(std::move(states)) {
  states_ = without_dead_ends(states_);
  for (std::size_t before = 0; std::exchange(before, states_.size()) != states_.size();) {
    states_ = with_twins_merged(states_);
  }
}

Automaton Automaton::any_run_of(const CharSet& characters) {
  State state{.accepts = true};
  for (const CharRange& range : characters.ranges()) state.edges.push_back({range.first, range.last, 0});
  return Automaton({state});
}

Automaton Automaton::one_of(const std::vector<std::string>& texts) {
  std::vector<std::string> sorted = texts;
  std::ranges::sort(sorted);
  std::vector<State> tree(1);
  for (const std::string& text : sorted) {
    int state = 0;
    for (const char32_t character : characters_of(text)) {
      count_growth();
      if (tree[state].edges.empty() || tree[state].edges.back().first != character) {
        tree[state].edges.push_back({character, character, static_cast<int>(tree.size())});
        tree.emplace_back();
      }
      state = tree[state].edges.back().to;
    }
    tree[state].accepts = true;
  }
  return Automaton(std::move(tree));
}

bool Automaton::matches(std::string_view text) const {
  if (empty()) return false;
  int state = 0;
  for (const char32_t character : characters_of(text)) {
    count_step();
    const std::vector<Edge>& edges = states_[state].edges;
    const auto edge = std::ranges::lower_bound(edges, character, {}, &Edge::last);
    if (edge == edges.end() || edge->first > character) return false;
    state = edge->to;
  }
  return states_[state].accepts;
}

std::optional<int> Automaton::longest_path(bool through_accepting) const {
  const auto leads_on = [&](const State& state) { return through_accepting || !state.accepts; };
  std::vector<int> sources(states_.size());
  for (const State& state : states_) {
    for (const Edge& edge : state.edges) sources[edge.to] += leads_on(state) ? 1 : 0;
  }
  // A state's turn comes after those of all its sources, and so never if it lies on a loop.
  std::vector<int> order;
  for (int index = 0; index < std::ssize(states_); ++index) {
    if (sources[index] == 0) order.push_back(index);
  }
  std::vector<int> depth(states_.size());
  for (std::size_t turn = 0; turn < order.size(); ++turn) {
    const int state = order[turn];
    if (!leads_on(states_[state])) continue;
    for (const Edge& edge : states_[state].edges) {
      depth[edge.to] = std::max(depth[edge.to], depth[state] + 1);
      if (--sources[edge.to] == 0) order.push_back(edge.to);
    }
  }
  if (order.size() < states_.size()) return std::nullopt;
  return empty() ? 0 : std::ranges::max(depth);
}

std::optional<int> Automaton::longest() const {
  return longest_path(true);
}

std::optional<int> Automaton::longest_incomplete() const {
  for (const State& state : states_) {
    const auto stays_complete = [&](const Edge& edge) { return states_[edge.to].accepts; };
    if (state.accepts && !std::ranges::all_of(state.edges, stays_complete)) return std::nullopt;
  }
  return longest_path(false);
}

int Automaton::shortest() const {
  if (empty()) return 0;
  std::vector<int> depth(states_.size(), -1);
  depth[0] = 0;
  std::vector<int> order = {0};
  std::size_t turn = 0;
  for (; !states_[order[turn]].accepts; ++turn) {
    for (const Edge& edge : states_[order[turn]].edges) {
      if (depth[edge.to] >= 0) continue;
      depth[edge.to] = depth[order[turn]] + 1;
      order.push_back(edge.to);
    }
  }
  return depth[order[turn]];
}

Automaton Automaton::intersect(const Automaton& other) const {
  if (empty() || other.empty()) return {};
  return explore(std::pair(0, 0), [&](std::pair<int, int> key, const auto& go) {
    const State& ours = states_[key.first];
    const State& theirs = other.states_[key.second];
    for (auto a = ours.edges.begin(), b = theirs.edges.begin(); a != ours.edges.end() && b != theirs.edges.end();) {
      const char32_t first = std::max(a->first, b->first);
      const char32_t last = std::min(a->last, b->last);
      if (first <= last) go(first, last, {a->to, b->to});
      ++(a->last == last ? a : b);
    }
    return ours.accepts && theirs.accepts;
  });
}

Automaton Automaton::complement() const {
  constexpr int kOutside = -1;
  const State outside;
  return explore(empty() ? kOutside : 0, [&](int key, const auto& go) {
    const State& state = key == kOutside ? outside : states_[key];
    char32_t next = 0;
    for (const Edge& edge : state.edges) {
      if (edge.first > next) go(next, edge.first - 1, kOutside);
      go(edge.first, edge.last, edge.to);
      next = edge.last + 1;
    }
    if (next <= kLastCharacter) go(next, kLastCharacter, kOutside);
    return !state.accepts;
  });
}

Automaton Automaton::with_length(int least, std::optional<int> most) const {
  if (most >= longest().value_or(INT32_MAX)) most.reset();
  if (empty() || (!most && least <= shortest())) return *this;
  return explore(std::pair(0, 0), [&](std::pair<int, int> key, const auto& go) {
    const auto [state, count] = key;
    const int next = most ? count + 1 : std::min(count + 1, least);
    for (const Edge& edge : states_[state].edges) {
      if (count != most) go(edge.first, edge.last, {edge.to, next});
    }
    return states_[state].accepts && count >= least;
  });
}

void TextShape::narrow(const TextShape& other) {
  if (other.pattern) pattern = pattern ? pattern->intersect(*other.pattern) : *other.pattern;
  least = std::max(least, other.least);
  if (other.most) most = std::min(most.value_or(*other.most), *other.most);
}

bool TextShape::matches(std::string_view text) const {
  const std::ptrdiff_t length = std::ssize(characters_of(text));
  return length >= least && (!most || length <= *most) && (!pattern || pattern->matches(text));
}

Automaton TextShape::as_automaton() const {
  return pattern.value_or(Automaton::any_run_of(CharSet::all())).with_length(least, most);
}

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    characters += character.code_point;
    text.remove_prefix(character.size);
  }
  return characters;
}

}  // namespace tickwise::grammar
