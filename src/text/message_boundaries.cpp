#include "text/message_boundaries.h"

#include <algorithm>
#include <string_view>

#include "text/answer/markers.h"
#include "text/answer/syntax.h"

namespace tickwise {
namespace {

// A control token that is the first after some of the request's text.
struct MessageEnd {
  int tokens = 0;             // Up to it, and with it.
  std::size_t last_byte = 0;  // The end of that text.
};

// Whether a control token only gives structure to tools, a call or a result, and so ends no message.
bool is_within_message(std::string_view spelling) {
  constexpr std::string_view kOthers[] = {"<|tool>", "<tool|>", "[CALL_ID]", "[TOOL_CONTENT]"};
  return (is_answer_marker(spelling) && spelling != harmony::kEnd) || std::ranges::count(kOthers, spelling) > 0;
}

// Control tokens are spelled only in the template's own text, so the two can be walked side by side.
std::vector<MessageEnd> marked_ends(const Tokenizer& tokenizer, const MarkedText& rendered,
                                    std::span<const Token> tokens) {
  std::vector<MessageEnd> ends;
  const std::string_view text = rendered.text;
  auto next = rendered.untrusted.begin();
  std::size_t at = 0;
  for (int index = 0; index < std::ssize(tokens) && next != rendered.untrusted.end(); ++index) {
    if (!tokenizer.is_control(tokens[index])) continue;
    const std::string_view spelling = tokenizer.bytes(tokens[index]);
    if (is_within_message(spelling)) continue;
    const auto first = next;
    std::size_t found = 0;
    for (;; at = next++->end) {
      const bool is_last = next == rendered.untrusted.end();
      found = text.substr(0, is_last ? text.size() : next->begin).find(spelling, at);
      if (found != text.npos || is_last) break;
    }
    if (found == text.npos) break;
    if (next != first) ends.push_back({index + 1, at});
    at = found + spelling.size();
  }
  return ends;
}

std::string_view without_leading_spaces(std::string_view text) {
  take_spaces(text);
  return text;
}

std::string_view trimmed_content(const Message& message) {
  return without_trailing_spaces(without_leading_spaces(message.content));
}

// Whether the first question, and not just the tools, lies between two bytes of the prompt.
bool has_question_between(const Chat& chat, const MarkedText& rendered, std::size_t begin, std::size_t end) {
  const std::string_view text = without_trailing_spaces(std::string_view(rendered.text).substr(begin, end - begin));
  if (chat.tools.empty()) return !text.empty();
  const auto question = std::ranges::find_if_not(chat.messages, is_system);
  return question != chat.messages.end() && text.ends_with(trimmed_content(*question));
}

// The byte at which the leading system messages end, or 0. Templates may trim them.
std::size_t end_of_system_text(const Chat& chat, const MarkedText& rendered) {
  if (rendered.untrusted.empty()) return 0;
  std::string_view rest = std::string_view(rendered.text).substr(rendered.untrusted.front().begin);
  std::size_t end = 0;
  for (const Message& message : chat.messages) {
    const std::string_view content = trimmed_content(message);
    rest = without_leading_spaces(rest);
    if (!is_system(message) || !rest.starts_with(content)) break;
    rest.remove_prefix(content.size());
    end = rendered.text.size() - rest.size();
  }
  return end;
}

int tokens_before(std::size_t byte, const Tokenizer& tokenizer, const MarkedText& rendered,
                  std::span<const Token> tokens) {
  MarkedText head{.text = rendered.text.substr(0, byte)};
  for (const MarkedText::Range& range : rendered.untrusted) {
    if (range.begin < byte) head.untrusted.push_back({range.begin, std::min(range.end, byte)});
  }
  return static_cast<int>(std::ranges::mismatch(tokens, tokenizer.encode(head, false)).in1 - tokens.begin());
}

}  // namespace

bool is_system(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

std::vector<int> find_message_boundaries(const Tokenizer& tokenizer, const Chat& chat, const MarkedText& rendered,
                                         std::span<const Token> tokens) {
  const std::vector<MessageEnd> ends = marked_ends(tokenizer, rendered, tokens);
  std::vector<int> boundaries;
  if (const std::size_t system = end_of_system_text(chat, rendered); system > 0) {
    const auto marked = std::ranges::lower_bound(ends, system, {}, &MessageEnd::last_byte);
    if (marked == ends.end() || has_question_between(chat, rendered, system, marked->last_byte)) {
      boundaries.push_back(tokens_before(system, tokenizer, rendered, tokens));
    }
  }
  for (const MessageEnd& end : ends) boundaries.push_back(end.tokens);
  std::erase_if(boundaries, [&](int boundary) { return boundary == 0 || boundary >= std::ssize(tokens); });
  std::ranges::sort(boundaries);
  boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
  return boundaries;
}

}  // namespace tickwise
