#include "grammar/regex.h"

#include <algorithm>

#include "base/error.h"
#include "grammar/scanner.h"

namespace tickwise::grammar {
namespace {

struct RegexNode {
  enum class Kind { Characters, Sequence, Alternatives, Repeat, Start, End };

  Kind kind;
  CharSet characters;
  std::vector<RegexNode> parts;
  Repeat repeat;
};
using RegexKind = RegexNode::Kind;

class RegexParser {
 public:
  explicit RegexParser(std::string_view regex) : in_(regex) {}

  RegexNode parse() {
    RegexNode node = alternatives(0);
    if (!in_.at_end()) in_.fail("a ) has no (");
    return node;
  }

 private:
  RegexNode alternatives(int depth) {
    if (depth > kMaxNesting) in_.fail(fmt::format("groups are nested deeper than the limit of {}", kMaxNesting));
    RegexNode node{RegexKind::Alternatives};
    do {
      RegexNode sequence{RegexKind::Sequence};
      while (!in_.at_end() && !in_.sees(U"|") && !in_.sees(U")")) sequence.parts.push_back(repeated(atom(depth)));
      node.parts.push_back(std::move(sequence));
    } while (in_.skip(U"|"));
    return node;
  }

  RegexNode repeated(RegexNode part) {
    const std::optional<Repeat> repeat = in_.take_repeat();
    if (!repeat) return part;
    in_.skip(U"?");  // A lazy repeat matches the same texts.
    RegexNode node{.kind = RegexKind::Repeat, .repeat = *repeat};
    node.parts.push_back(std::move(part));
    return node;
  }

  RegexNode atom(int depth) {
    count_growth();
    if (in_.take_repeat()) in_.fail("there is nothing to repeat");
    if (in_.skip(U"^") || in_.skip(U"\\A")) return {RegexKind::Start};
    if (in_.skip(U"$") || in_.skip(U"\\Z") || in_.skip(U"\\z")) return {RegexKind::End};
    if (in_.skip(U"(")) return group(depth);
    if (in_.skip(U"[")) return {RegexKind::Characters, bracket()};
    if (in_.skip(U".")) return {RegexKind::Characters, CharSet::among(U"\n\r\u2028\u2029").complement()};
    if (in_.sees(U"\\b") || in_.sees(U"\\B")) throw Unenforceable("it has a word boundary");
    const std::optional<CharSet> named = named_class();
    return {RegexKind::Characters, named ? *named : CharSet::of(character())};
  }

  RegexNode group(int depth) {
    if (in_.sees(U"?=") || in_.sees(U"?!") || in_.sees(U"?<=") || in_.sees(U"?<!")) {
      throw Unenforceable("it looks ahead or behind");
    }
    if (in_.skip(U"?<") || in_.skip(U"?P<")) {
      while (in_.take() != '>') continue;
    } else if (!in_.skip(U"?:") && in_.sees(U"?")) {
      throw Unenforceable("it has flags or a special group");
    }
    RegexNode node = alternatives(depth + 1);
    if (!in_.skip(U")")) in_.fail("a ( has no )");
    return node;
  }

  CharSet bracket() {
    const bool negated = in_.skip(U"^");
    std::vector<CharRange> ranges;
    const auto add_named = [&] {
      const std::optional<CharSet> named = named_class();
      if (named) ranges.insert(ranges.end(), named->ranges().begin(), named->ranges().end());
      return named.has_value();
    };
    while (!in_.skip(U"]")) {
      if (in_.at_end()) in_.fail("a [ has no ]");
      if (add_named()) continue;
      const char32_t first = character();
      char32_t last = first;
      if (!in_.sees(U"-]") && in_.skip(U"-")) {
        if (add_named()) {
          ranges.push_back({'-', '-'});
        } else {
          last = character();
        }
      }
      if (last < first) in_.fail("a range is out of order");
      ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  std::optional<CharSet> named_class() {
    constexpr std::u32string_view kNames = U"dwsDWS";
    const std::size_t index = in_.sees(U"\\") ? kNames.find(in_.peek(1)) : std::u32string_view::npos;
    if (index == std::u32string_view::npos) return std::nullopt;
    in_.go_to(in_.position() + 2);
    static const CharSet kClasses[] = {
        CharSet({{'0', '9'}}), CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}),
        CharSet::among(U"\t\n\v\f\r \u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A"
                       U"\u2028\u2029\u202F\u205F\u3000\uFEFF")};
    return index < 3 ? kClasses[index] : kClasses[index - 3].complement();
  }

  char32_t character() {
    if (!in_.skip(U"\\")) return in_.take();
    const char32_t name = in_.take();
    constexpr std::u32string_view kNames = U"bfnrtv";
    if (const std::size_t index = kNames.find(name); index != std::u32string_view::npos) return U"\b\f\n\r\t\v"[index];
    if (name == '0') return 0;
    if (name == 'c') return in_.take() % 32;
    if (name == 'x') return in_.take_hex(2);
    if (name == 'u') return unicode_escape();
    if (name == 'p' || name == 'P') throw Unenforceable("it has a Unicode property");
    if (name == 'k' || (name >= '1' && name <= '9')) throw Unenforceable("it has a back reference");
    if ((name >= 'a' && name <= 'z') || (name >= 'A' && name <= 'Z')) throw Unenforceable("it has an unknown escape");
    return name;
  }

  char32_t unicode_escape() {
    if (in_.skip(U"{")) {
      const char32_t value = in_.take_hex(0);
      if (!in_.skip(U"}")) in_.fail("a { has no }");
      return value;
    }
    const char32_t high = in_.take_hex(4);
    const std::size_t after = in_.position();
    const char32_t low = high >> 10 == 0xD800 >> 10 && in_.skip(U"\\u") ? in_.take_hex(4) : 0;
    if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    in_.go_to(after);
    return high;
  }

  Scanner in_;
};

// Thompson's construction, and then the automaton of its sets of places.
class RegexGraph {
 public:
  RegexGraph(const RegexNode& root, Match match) : anywhere_(match == Match::Anywhere) {
    const int start = add_place();
    if (anywhere_) places_[start] = {.characters = &all_, .next = start};
    end_ = follow(build(root, follow(start)));
    if (anywhere_) places_[end_] = {.characters = &all_, .next = end_};
  }

  Automaton automaton() const {
    // The start is a state of its own, because only there does ^ hold.
    using Key = std::pair<bool, std::vector<int>>;
    return Automaton::explore(Key(true, closure({0}, true, false)), [&](const Key& key, const auto& go) {
      const std::vector<char32_t> cuts = cuts_of(key.second);
      for (std::size_t cut = 0; cut + 1 < cuts.size(); ++cut) {
        std::vector<int> next;
        for (const int index : key.second) {
          count_step();
          const Place& place = places_[index];
          if (place.characters != nullptr && place.characters->contains(cuts[cut])) next.push_back(place.next);
        }
        if (!next.empty()) go(cuts[cut], cuts[cut + 1] - 1, Key(false, closure(std::move(next), false, false)));
      }
      return std::ranges::binary_search(closure(key.second, key.first, true), end_);
    });
  }

 private:
  static constexpr std::size_t kMaxPlaces = 65536;

  struct Place {
    const CharSet* characters = nullptr;  // With these it goes to `next`.
    int next = 0;
    std::vector<int> skips;  // Where it goes without a character, if these two allow it.
    bool needs_start = false;
    bool needs_end = false;
  };

  int add_place() {
    if (places_.size() == kMaxPlaces) throw Unenforceable("it is too long once its repeats are written out");
    places_.emplace_back();
    return static_cast<int>(places_.size()) - 1;
  }

  int follow(int from) {
    const int place = add_place();
    places_[from].skips.push_back(place);
    return place;
  }

  // Returns the place after the node. No edge leads back to `from`.
  int build(const RegexNode& node, int from) {
    if (node.kind == RegexKind::Sequence) {
      for (const RegexNode& part : node.parts) from = build(part, from);
      return follow(from);
    }
    if (node.kind == RegexKind::Repeat) return build_repeat(node.parts.front(), node.repeat, from);
    const int entry = follow(from);
    const int end = add_place();
    if (node.kind == RegexKind::Characters) {
      places_[entry] = {.characters = &node.characters, .next = end};
    } else if (node.kind == RegexKind::Alternatives) {
      for (const RegexNode& part : node.parts) join(build(part, entry), end);
    } else {
      places_[entry] = {
          .skips = {end}, .needs_start = node.kind == RegexKind::Start, .needs_end = node.kind == RegexKind::End};
    }
    return end;
  }

  int build_repeat(const RegexNode& part, const Repeat& repeat, int from) {
    const int end = add_place();
    for (int count = 0; count < repeat.most.value_or(repeat.least); ++count) {
      if (count >= repeat.least) join(from, end);
      from = build(part, from);
    }
    if (!repeat.most) {
      from = follow(from);
      join(build(part, from), from);
    }
    join(from, end);
    return end;
  }

  void join(int from, int to) { places_[from].skips.push_back(to); }

  // Sorted, and only the places that tell states apart.
  std::vector<int> closure(std::vector<int> open, bool at_start, bool at_end) const {
    std::vector<bool> seen(places_.size());
    std::vector<int> found;
    while (!open.empty()) {
      count_step();
      const int index = open.back();
      open.pop_back();
      if (seen[index]) continue;
      seen[index] = true;
      // Once a search has matched, the rest does not matter.
      if (index == end_ && anywhere_) return {end_};
      const Place& place = places_[index];
      if (place.characters != nullptr || place.needs_end || index == end_) found.push_back(index);
      if ((place.needs_start && !at_start) || (place.needs_end && !at_end)) continue;
      open.insert(open.end(), place.skips.begin(), place.skips.end());
    }
    std::ranges::sort(found);
    return found;
  }

  // Between two neighbouring cuts, all characters lead the same way.
  std::vector<char32_t> cuts_of(const std::vector<int>& indexes) const {
    std::vector<char32_t> cuts;
    for (const int index : indexes) {
      if (places_[index].characters == nullptr) continue;
      for (const CharRange& range : places_[index].characters->ranges()) {
        count_growth();
        cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    return cuts;
  }

  const CharSet all_ = CharSet::all();
  bool anywhere_;
  std::vector<Place> places_;
  int end_ = 0;
};

// As in ^[a-z]{1,500}$, which is better said with lengths.
std::optional<TextShape> as_run_of_one_class(const RegexNode& root, Match match) {
  if (root.parts.size() != 1) return std::nullopt;
  const std::vector<RegexNode>& parts = root.parts.front().parts;
  const bool starts = !parts.empty() && parts.front().kind == RegexKind::Start;
  const bool ends = !parts.empty() && parts.back().kind == RegexKind::End;
  if (std::ssize(parts) != 1 + starts + ends || (match == Match::Anywhere && !(starts && ends))) return std::nullopt;
  const RegexNode& run = parts[starts ? 1 : 0];
  if (run.kind != RegexKind::Repeat || run.parts.front().kind != RegexKind::Characters) return std::nullopt;
  return TextShape{Automaton::any_run_of(run.parts.front().characters), run.repeat.least, run.repeat.most};
}

}  // namespace

TextShape parse_regex(std::string_view regex, Match match) {
  constexpr std::size_t kMaxBytes = 65536;
  if (regex.size() > kMaxBytes) refuse("a regular expression may have at most {} bytes", kMaxBytes);
  const RegexNode root = RegexParser(regex).parse();
  if (std::optional<TextShape> run = as_run_of_one_class(root, match)) return std::move(*run);
  return {RegexGraph(root, match).automaton()};
}

}  // namespace tickwise::grammar
