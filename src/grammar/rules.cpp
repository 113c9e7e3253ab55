#include "grammar/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "grammar/automaton.h"

namespace tickwise::grammar {
namespace {

constexpr std::size_t kMaxEbnfBytes = std::size_t{2} << 20;

std::string ebnf_escape(char32_t character) {
  const auto code = static_cast<std::uint32_t>(character);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

bool is_once(const Repeat& repeat) {
  return repeat.least == 1 && repeat.most == 1;
}

std::string ebnf_of(const Symbol& symbol) {
  std::string name = symbol.rule < 0 ? symbol.terminal : fmt::format("r{}", symbol.rule);
  const auto& [least, most] = symbol.repeat;
  if (is_once(symbol.repeat)) return name;
  if (most) return fmt::format("{}{{{},{}}}", name, least, *most);
  // XGrammar makes a loop of a starred class, and slower rules of its other repeats.
  return least == 0 ? name + "*" : least == 1 ? name + " " + name + "*" : fmt::format("{}{{{},}}", name, least);
}

std::string ebnf_of(const std::vector<Sequence>& alternatives) {
  std::string text;
  for (const Sequence& sequence : alternatives) {
    if (!text.empty()) text += " |";
    for (const Symbol& symbol : sequence) text += " " + ebnf_of(symbol);
    if (sequence.empty()) text += " \"\"";
  }
  return text;
}

}  // namespace

Symbol literal(std::string_view text) {
  std::string spelled = "\"";
  for (const char32_t character : characters_of(text)) {
    const bool plain = character >= ' ' && character <= '~' && character != '"' && character != '\\';
    spelled += plain ? std::string(1, static_cast<char>(character)) : ebnf_escape(character);
  }
  return {spelled + "\""};
}

Symbol one_character_of(const CharSet& characters) {
  if (characters.empty()) return {};
  std::string spelled = "[";
  for (const CharRange& range : characters.ranges()) {
    spelled += ebnf_escape(range.first);
    if (range.last > range.first) spelled += "-" + ebnf_escape(range.last);
  }
  return {spelled + "]"};
}

Symbol Rules::declare(std::string attributes, std::string_view follower) {
  count_growth();
  rules_.push_back({std::move(attributes), follower.empty() ? "" : literal(follower).terminal});
  return {.rule = static_cast<int>(rules_.size()) - 1};
}

void Rules::add(const Symbol& rule, Sequence alternative) {
  constexpr std::size_t kBytesPerSymbol = 8;
  count_growth();
  std::erase_if(alternative, [](const Symbol& symbol) { return symbol.terminal == "\"\"" || symbol.repeat.most == 0; });
  bytes_ += kBytesPerSymbol;
  for (const Symbol& symbol : alternative) bytes_ += kBytesPerSymbol + symbol.terminal.size();
  if (bytes_ > kMaxEbnfBytes) throw Failure("grows too large");
  rules_[rule.rule].alternatives.push_back(std::move(alternative));
}

Symbol Rules::one_of(std::vector<Sequence> alternatives) {
  if (alternatives.size() == 1 && alternatives.front().size() == 1) return alternatives.front().front();
  const auto [entry, is_new] = shared_.try_emplace(ebnf_of(alternatives), static_cast<int>(rules_.size()));
  if (!is_new) return {.rule = entry->second};
  Symbol rule = declare();
  for (Sequence& alternative : alternatives) add(rule, std::move(alternative));
  return rule;
}

Symbol Rules::repeated(Symbol symbol, const Repeat& repeat) {
  if (!is_once(symbol.repeat)) {
    const Symbol inner = std::exchange(symbol, declare());
    add(symbol, {inner});
  }
  symbol.repeat = repeat;
  return symbol;
}

void Rules::prune() {
  struct Waiting {
    int rule;
    int symbols = 0;  // That are needed, and not yet known to match anything.
  };
  std::vector<Waiting> alternatives;
  std::vector<std::vector<std::size_t>> uses(rules_.size());
  std::vector<int> found;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Sequence& sequence : rules_[rule].alternatives) {
      Waiting waiting{rule};
      for (const Symbol& symbol : sequence) {
        if (symbol.repeat.least == 0 || !symbol.terminal.empty()) continue;
        ++waiting.symbols;
        if (symbol.rule >= 0) uses[symbol.rule].push_back(alternatives.size());
      }
      if (waiting.symbols == 0) found.push_back(rule);
      alternatives.push_back(waiting);
    }
  }
  std::vector<bool> matches(rules_.size());
  while (!found.empty()) {
    const int rule = found.back();
    found.pop_back();
    if (matches[rule]) continue;
    matches[rule] = true;
    for (const std::size_t use : uses[rule]) {
      if (--alternatives[use].symbols == 0) found.push_back(alternatives[use].rule);
    }
  }
  const auto is_void = [&](const Symbol& symbol) {
    return symbol.rule < 0 ? symbol.terminal.empty() : !matches[symbol.rule];
  };
  for (Rule& rule : rules_) {
    for (Sequence& sequence : rule.alternatives) {
      std::erase_if(sequence, [&](const Symbol& symbol) { return symbol.repeat.least == 0 && is_void(symbol); });
    }
    std::erase_if(rule.alternatives, [&](const Sequence& sequence) { return std::ranges::any_of(sequence, is_void); });
  }
}

bool Rules::matches_anything(const Symbol& symbol) const {
  if (symbol.repeat.least == 0) return true;
  return symbol.rule < 0 ? !symbol.terminal.empty() : !rules_[symbol.rule].alternatives.empty();
}

std::string Rules::write(const Symbol& root) const {
  std::string text = fmt::format("root ::= {}\n", ebnf_of(root));
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    const Rule& rule = rules_[index];
    if (rule.alternatives.empty()) continue;
    text += fmt::format("r{}{} ::={}", index, rule.attributes, ebnf_of(rule.alternatives));
    text += rule.follower.empty() ? "\n" : fmt::format(" (= {})\n", rule.follower);
  }
  return text;
}

}  // namespace tickwise::grammar
