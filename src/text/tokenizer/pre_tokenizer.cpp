#include "text/tokenizer/pre_tokenizer.h"

#include "base/error.h"
#include "text/tokenizer/vocabulary.h"

namespace tickwise {
namespace {

using Range = MarkedText::Range;
using Behavior = PreTokenizer::Split::Behavior;

bool joins_previous(Behavior behavior, bool previous_is_match, bool is_match) {
  switch (behavior) {
    case Behavior::MergedWithPrevious:
      return is_match && !previous_is_match;
    case Behavior::MergedWithNext:
      return previous_is_match && !is_match;
    case Behavior::Contiguous:
      return previous_is_match == is_match;
    default:
      return false;
  }
}

void run(const PreTokenizer::Split& step, bool /*at_start*/, Words& words) {
  Regex::Matcher matcher(step.regex);
  std::vector<Range> parts;
  for (const Range word : words.ranges) {
    const std::size_t first_part = parts.size();
    std::size_t done = word.begin;
    bool previous_is_match = false;
    const auto cut = [&](std::size_t end, bool is_match) {
      if (end == done) return;
      if (parts.size() > first_part && joins_previous(step.behavior, previous_is_match, is_match)) {
        parts.back().end = end;
      } else if (!is_match || step.behavior != Behavior::Removed) {
        parts.push_back({done, end});
      }
      done = end;
      previous_is_match = is_match;
    };
    for (const Range match : matcher.find_all(words[word])) {
      cut(word.begin + match.begin, step.invert);
      cut(word.begin + match.end, !step.invert);
    }
    cut(word.end, step.invert);
  }
  words.ranges = std::move(parts);
}

// `write` appends the new form of the word in a range to a string.
template <class Writer>
void respell(Words& words, const Writer& write) {
  std::string text;
  text.reserve(words.text.size());
  for (Range& word : words.ranges) {
    const std::size_t begin = text.size();
    write(text, word);
    word = {begin, text.size()};
  }
  words.text = std::move(text);
}

void run(const PreTokenizer::MarkSpaces& step, bool /*at_start*/, Words& words) {
  respell(words, [&](std::string& text, Range word) {
    for (const char& byte : words[word]) text += byte == ' ' ? std::string_view(step.mark) : std::string_view(&byte, 1);
  });
}

void run(const PreTokenizer::EnsurePrefix& step, bool at_start, Words& words) {
  respell(words, [&](std::string& text, Range word) {
    const bool applies = !step.only_at_start || (at_start && word.begin == 0);
    if (applies && !words[word].starts_with(step.prefix)) text += step.prefix;
    text += words[word];
  });
}

void run(const PreTokenizer::VisibleBytes& /*step*/, bool /*at_start*/, Words& words) {
  respell(words, [&](std::string& text, Range word) { append_visible_bytes(text, words[word]); });
}

}  // namespace

void PreTokenizer::split_at_white_space() {
  steps.emplace_back(Split{Regex(R"(\s+)"), Behavior::Removed});
}

void PreTokenizer::isolate_punctuation(Behavior behavior) {
  steps.emplace_back(Split{Regex(R"([\p{P}!-/:-@\[-`{-~])"), behavior});
}

void PreTokenizer::split_before(std::string_view mark) {
  steps.emplace_back(Split{Regex::literal(mark), Behavior::MergedWithNext});
}

void PreTokenizer::mark_spaces(const std::string& mark, std::string_view prepend_scheme) {
  steps.emplace_back(MarkSpaces{mark});
  if (prepend_scheme == "never") return;
  if (prepend_scheme != "always" && prepend_scheme != "first")
    refuse("unknown prepend_scheme {}", quote(prepend_scheme));
  steps.emplace_back(EnsurePrefix{mark, prepend_scheme == "first"});
}

Words PreTokenizer::apply(std::string_view text, bool at_start) const {
  Words words{std::string(text), {{0, text.size()}}};
  for (const auto& step : steps) {
    std::visit([&](const auto& alternative) { run(alternative, at_start, words); }, step);
    if (words.text.size() > 16 * text.size() + 256)
      refuse("the tokenizer's pre-tokenizer makes this text more than 16 times as long");
  }
  return words;
}

}  // namespace tickwise
