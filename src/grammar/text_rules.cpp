#include "grammar/text_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <utility>

#include "base/json.h"
#include "base/utf8.h"
#include "grammar/regex.h"

namespace tickwise::grammar {
namespace {

// Up to these lengths, states count the characters: of any text, and of one that a budget could end too late.
constexpr int kLeastInStates = 2;
constexpr int kMostInStates = 32;

constexpr std::u32string_view kShortEscaped = U"\"\\\b\f\n\r\t";
constexpr std::u32string_view kShortEscapes = U"\"\\bfnrt";

// No part of `close` is both its start and its end, so a failed match can only start again.
Automaton texts_without(std::string_view close) {
  Automaton::State start{.accepts = true};
  std::vector<Automaton::State> states(close.size(), start);
  for (int matched = 0; matched < std::ssize(close); ++matched) {
    std::map<char32_t, int> special = {{close.front(), 1}};
    special[close[matched]] = matched + 1;
    char32_t next = 0;
    for (const auto& [character, to] : special) {
      if (character > next) states[matched].edges.push_back({next, character - 1, 0});
      if (to < std::ssize(close)) states[matched].edges.push_back({character, character, to});
      next = character + 1;
    }
    states[matched].edges.push_back({next, kLastCharacter, 0});
  }
  return Automaton(std::move(states));
}

std::string key_of(const Automaton& automaton) {
  std::string key;
  for (const Automaton::State& state : automaton.states()) {
    key += state.accepts ? '+' : '-';
    for (const auto& [first, last, to] : state.edges) {
      key += fmt::format("{},{},{};", static_cast<int>(first), static_cast<int>(last), to);
    }
  }
  return key;
}

}  // namespace

std::optional<std::string> quoted(std::string_view text, const Quoting& quoting) {
  if (quoting.escapes) return json::serialize(json::string_view(text.data(), text.size()));
  if (!quoting.close.empty() && text.find(quoting.close) != std::string_view::npos) return std::nullopt;
  return fmt::format("{}{}{}", quoting.open, text, quoting.close);
}

bool is_overlong(std::string_view capture, std::string_view bytes) {
  const bool escapes = capture.ends_with("escaped");
  const std::u32string characters = characters_of(bytes);
  int length = 0;
  for (std::size_t index = 0; index < characters.size(); ++index, ++length) {
    if (escapes && characters[index] == '\\') index += characters[index + 1] == 'u' ? 5 : 1;
  }
  return length > std::stoi(std::string(capture));
}

template <class Make>
Symbol TextRules::once(const std::string& key, const Quoting& quoting, const Make& make) {
  const auto [entry, is_new] = made_.try_emplace(fmt::format("{} {}", quoting.close, key));
  if (is_new) entry->second = make();
  return entry->second;
}

Symbol TextRules::add(TextShape shape, const Quoting& quoting) {
  if (shape.most && shape.least > *shape.most) return {};
  const bool has_end_marker = !quoting.escapes && !quoting.close.empty();
  if (shape.most == 0 || (shape.least > 0 && shape.least <= kLeastInStates)) {
    shape.narrow({Automaton::any_run_of(CharSet::all())});
  }
  Symbol text;
  bool needs_check = false;
  if (shape.pattern) {
    if (has_end_marker) shape.narrow({texts_without(quoting.close)});
    Automaton automaton = shape.pattern->with_length(shape.least, std::nullopt);
    if (shape.most && automaton.shortest() > *shape.most) return {};
    // A budget ends a text at the first place where it may end, which in most patterns can be too late.
    needs_check = shape.most && automaton.longest_incomplete().value_or(INT32_MAX) > *shape.most;
    if (shape.most == 0 || (needs_check && *shape.most <= kMostInStates)) {
      automaton = automaton.with_length(0, shape.most);
    }
    if (shape.most >= automaton.longest().value_or(INT32_MAX)) shape.most.reset();
    text = add_automaton(automaton, quoting);
  } else {
    text = add_free(shape.least, quoting);
  }
  if (shape.most) text = add_budget(text, *shape.most, needs_check, quoting);
  return rules_.one_of({{literal(quoting.open), text, literal(quoting.close)}});
}

std::vector<Sequence> TextRules::spellings(const CharSet& characters, const Quoting& quoting) {
  if (!quoting.escapes) return {{one_character_of(characters)}};
  const CharSet plain = characters.without(CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}));
  std::u32string escapes;
  for (std::size_t index = 0; index < kShortEscaped.size(); ++index) {
    if (characters.contains(kShortEscaped[index])) escapes += kShortEscapes[index];
  }
  if (plain.empty() && escapes.empty() && !characters.empty()) {
    return {{literal(fmt::format("\\u{:04x}", static_cast<int>(characters.ranges().front().first)))}};
  }
  return {{one_character_of(plain)}, {literal("\\"), one_character_of(CharSet::among(escapes))}};
}

Symbol TextRules::add_free(int least, const Quoting& quoting) {
  Symbol rest = once("free", quoting, [&] {
    if (!quoting.escapes && !quoting.close.empty()) {
      Symbol rule = rules_.declare();
      rules_.add(rule, {{fmt::format("TagDispatch(excludes=({}))", literal(quoting.close).terminal)}});
      return rule;
    }
    Symbol rule = rules_.declare({}, quoting.close);
    std::vector<Sequence> characters = spellings(CharSet::all(), quoting);
    if (quoting.escapes) {
      // No surrogate stands alone.
      const TextShape code = parse_regex(
          "/|u(([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}|[dD][89abAB]"
          R"([0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))",
          Match::Whole);
      characters.push_back({literal("\\"), add_automaton(*code.pattern, {})});
    }
    rules_.add(rule, {});
    for (Sequence& character : characters) {
      character.push_back(rule);
      rules_.add(rule, std::move(character));
    }
    return rule;
  });
  if (least == 0) return rest;
  // A rule for one character costs nothing to compile, and in turn each token is checked when it is due.
  const CharSet opener = CharSet::among(characters_of(quoting.escapes ? "" : quoting.close.substr(0, 1)));
  const Symbol character = once("character", quoting, [&] {
    Symbol rule = rules_.declare();
    for (const CharSet& half : {CharSet({{0, 0x7F}}), CharSet({{0x80, kLastCharacter}})}) {
      for (Sequence& spelling : spellings(half.without(opener), quoting)) rules_.add(rule, std::move(spelling));
    }
    return rule;
  });
  return rules_.one_of({{rules_.repeated(character, {least, least}), rest}});
}

Symbol TextRules::add_automaton(const Automaton& automaton, const Quoting& quoting) {
  if (automaton.empty()) return {};
  return once(key_of(automaton), quoting, [&] {
    const std::vector<Automaton::State>& states = automaton.states();
    std::vector<Symbol> symbols(states.size());
    for (Symbol& symbol : symbols) symbol = rules_.declare({}, quoting.close);
    for (std::size_t index = 0; index < states.size(); ++index) {
      if (states[index].accepts) rules_.add(symbols[index], {});
      std::map<int, std::vector<CharRange>> by_target;
      for (const Automaton::Edge& edge : states[index].edges) by_target[edge.to].push_back({edge.first, edge.last});
      for (auto& [to, ranges] : by_target) {
        for (Sequence& spelling : spellings(CharSet(std::move(ranges)), quoting)) {
          if (!states[to].edges.empty()) spelling.push_back(symbols[to]);
          rules_.add(symbols[index], std::move(spelling));
        }
      }
    }
    return symbols.front();
  });
}

// XGrammar counts the characters as they are written, so an escape uses up more than it has to.
Symbol TextRules::add_budget(const Symbol& text, int most, bool needs_check, const Quoting& quoting) {
  return once(fmt::format("budget {} {}", text.rule, most), quoting, [&] {
    const std::string capture = fmt::format(", capture=\"{} {}\"", most, quoting.escapes ? "escaped" : "raw");
    Symbol rule = rules_.declare(fmt::format("[max_chars={}{}]", most, needs_check ? capture : ""));
    rules_.add(rule, {text});
    return rule;
  });
}

}  // namespace tickwise::grammar
