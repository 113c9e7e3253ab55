#include "engine/truncation.h"

#include <algorithm>
#include <iterator>

#include "base/memory.h"
#include "text/input_encoding.h"
#include "text/message_boundaries.h"

namespace tickwise {
namespace {

// About what a template puts around a message. It also covers the tokens that form anew at a cut.
constexpr std::size_t kMessageOverhead = 8;

bool is_user(const Message& message) {
  return message.role == "user";
}

// At a user's turn, or where the assistant goes on after the results of its calls.
bool may_resume_at(const std::vector<Message>& messages, std::size_t index) {
  if (is_user(messages[index])) return index + 1 == messages.size() || messages[index + 1].role != "tool";
  return index > 0 && messages[index].role == "assistant" && messages[index - 1].role == "tool";
}

// Reasoning is left out, as templates leave out most of it.
std::size_t estimate_tokens(const Tokenizer& tokenizer, const Message& message) {
  std::size_t tokens = encode_plain(tokenizer, message.content).size() + kMessageOverhead;
  for (const ToolCall& call : message.tool_calls) {
    tokens += encode_plain(tokenizer, call.arguments).size() + kMessageOverhead;
  }
  return tokens;
}

}  // namespace

Truncation::Truncation(int context, std::optional<int> max_tokens)
    : limit_(context - std::clamp(max_tokens.value_or(context / 8), 1, std::max(1, context / 2))),
      step_(std::max(1, context / 4)) {}

// Whole steps, unless that would leave nothing.
std::size_t Truncation::to_drop(std::size_t excess, std::size_t available) const {
  const std::size_t steps = round_up(excess, step_);
  return steps < available ? steps : excess;
}

std::vector<Token> Truncation::of_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens) const {
  const std::size_t head = limit_ > 1 && tokenizer.is_control(tokens.front()) ? 1 : 0;
  const auto tail = tokens.subspan(head + to_drop(tokens.size() - limit_, tokens.size() - head));
  std::vector<Token> kept(tokens.begin(), tokens.begin() + head);
  kept.insert(kept.end(), tail.begin(), tail.end());
  return kept;
}

// The messages at which the shortened chat may resume: the first turn or round past each step, the last user turn and
// the last round. All but those two depend only on the messages before them. None parts a call from its results.
std::vector<std::size_t> Truncation::cuts(const Tokenizer& tokenizer, const Chat& chat, std::size_t first_turn) const {
  std::vector<std::size_t> cuts;
  std::size_t last_turn = first_turn;
  std::size_t last_cut = first_turn;
  std::size_t dropped = 0;
  std::size_t next_step = step_;
  for (std::size_t index = first_turn; index < chat.messages.size(); ++index) {
    if (may_resume_at(chat.messages, index)) {
      last_cut = index;
      if (is_user(chat.messages[index])) last_turn = index;
      if (dropped >= next_step) {
        cuts.push_back(index);
        next_step = round_up(dropped + 1, step_);
      }
    }
    dropped += estimate_tokens(tokenizer, chat.messages[index]);
  }
  cuts.insert(cuts.end(), {last_turn, last_cut});
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return cuts;
}

Chat Truncation::of_chat(const ModelText& text, const Chat& chat) const {
  const Tokenizer& tokenizer = text.tokenizer();
  const auto turns = std::ranges::find_if_not(chat.messages, is_system);
  const std::size_t first_turn = turns - chat.messages.begin();
  Chat head = chat;
  head.messages.resize(first_turn);
  const auto resumed_at = [&](std::size_t cut) {
    Chat shorter = head;
    const auto rest = chat.messages.begin() + cut;
    if (rest != chat.messages.end() && !is_user(*rest)) {
      // A round of calls keeps the question that it works on.
      const auto question = std::find_if(std::reverse_iterator(rest), chat.messages.rend(), is_user);
      if (question != chat.messages.rend()) shorter.messages.push_back(*question);
    }
    shorter.messages.insert(shorter.messages.end(), rest, chat.messages.end());
    return shorter;
  };
  const auto encode = [&](const Chat& shorter) { return tokenizer.encode(text.render(shorter), false); };

  const std::vector<std::size_t> candidates = cuts(tokenizer, chat, first_turn);
  Chat last_turn = resumed_at(candidates.back());
  const std::vector<Token> tokens = encode(last_turn);
  if (fits(tokens)) {
    // By halves, because any number of cuts may fit where the template leaves out most of the text.
    const auto is_too_long = [&](std::size_t cut) { return !fits(encode(resumed_at(cut))); };
    return resumed_at(*std::partition_point(candidates.begin(), candidates.end() - 1, is_too_long));
  }

  const auto longest = std::ranges::max_element(last_turn.messages.begin() + first_turn, last_turn.messages.end(), {},
                                                [](const Message& message) { return message.content.size(); });
  if (longest == last_turn.messages.end()) return last_turn;
  const std::vector<Token> content = encode_plain(tokenizer, longest->content);
  const std::size_t excess = tokens.size() - limit_ + kMessageOverhead;
  if (excess >= content.size()) return last_turn;
  longest->content = tokenizer.decode(std::span(content).subspan(to_drop(excess, content.size())));
  return last_turn;
}

}  // namespace tickwise
