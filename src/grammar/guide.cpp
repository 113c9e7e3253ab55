#include "grammar/guide.h"

#include <algorithm>
#include <utility>

#include "grammar/effort.h"
#include "text/answer/markers.h"

namespace tickwise::grammar {
namespace {

void set_allowed(TokenBits& bits, Token token, bool allowed) {
  const std::uint32_t bit = 1U << (token % 32);
  bits[token / 32] = allowed ? bits[token / 32] | bit : bits[token / 32] & ~bit;
}

void keep_last(std::string& text, std::size_t bytes) {
  if (text.size() > bytes) text.erase(0, text.size() - bytes);
}

}  // namespace

// A place to come back to after trying tokens.
class Guide::Bookmark {
 public:
  explicit Bookmark(const Place& place) : place_(place), pieces_(place.matcher ? place.matcher->pieces() : 0) {}

  const Place& restored() const {
    if (place_.matcher) place_.matcher->go_back_to(pieces_);
    return place_;
  }

 private:
  Place place_;
  int pieces_;
};

Guide::Guide(const Grammar& grammar, const AnswerFormat& format, std::span<const Token> end_tokens)
    : grammar_(grammar),
      format_(format),
      end_tokens_(end_tokens),
      thinking_close_(format.thinking != nullptr ? format.thinking->close : "") {
  if (format.start == AnswerFormat::Start::Thinking) {
    place_.stage = Stage::Thinking;
  } else if (grammar.holds_answer) {
    if (!enter(Entry::Start, "")) throw Failure("allows no answer");
  } else if (format.start == AnswerFormat::Start::Undecided) {
    place_.stage = Stage::Start;
  }
}

const Guide::Mask& Guide::mask() {
  if (masks_.empty()) masks_.push_back(build_mask());
  return masks_.front();
}

void Guide::prepare(std::span<const Token> guesses) {
  mask();
  masks_.resize(1);
  guesses_.clear();
  if (guesses.empty()) return;
  const Bookmark bookmark(place_);
  for (const Token guess : guesses) {
    if (!masks_.back().allows(guess) || is_end(guess) || !take(guess)) break;
    masks_.push_back(build_mask());
    guesses_.push_back(guess);
  }
  place_ = bookmark.restored();
}

void Guide::accept(Token token) {
  if (is_end(token)) {
    if (place_.matcher && place_.matcher->has_overlong_text()) {
      throw Failure("could not end a string within its maxLength, because the model had not met its pattern by then");
    }
    place_ = {Stage::Ended};
  } else if (!take(token)) {
    throw Failure("does not allow a token that had to be written");
  }
  if (!guesses_.empty() && guesses_.front() == token) {
    guesses_.pop_front();
    masks_.pop_front();
  } else {
    guesses_.clear();
    masks_.clear();
  }
}

std::string Guide::forced_text() {
  return place_.matcher ? place_.matcher->forced_text() : "";
}

bool Guide::is_end(Token token) const {
  return std::ranges::find(end_tokens_, token) != end_tokens_.end();
}

bool Guide::take(Token token) {
  const std::string_view bytes = grammar_.vocabulary->bytes(token);
  if (!place_.matcher && !format_.constrained && grammar_.vocabulary->tokenizer().is_control(token)) {
    // A control token that has no meaning here is left out of the text.
    const auto has_it = [&](const std::string& marker) { return marker.find(bytes) != std::string::npos; };
    if (std::ranges::none_of(watched_markers(), has_it)) return true;
  }
  return read(bytes);
}

bool Guide::read(std::string_view bytes) {
  if (bytes.empty()) return true;
  switch (place_.stage) {
    case Stage::Start:
      return read_start(bytes);
    case Stage::Thinking:
      return read_thinking(bytes);
    case Stage::Text:
      return read_text(bytes);
    case Stage::Opening:
      return read_opening(bytes);
    case Stage::Held:
      return place_.matcher->accept(bytes);
    case Stage::Ended:
      break;
  }
  return false;
}

bool Guide::read_start(std::string_view bytes) {
  const std::string all = place_.tail.append(bytes);
  std::string_view text = all;
  take_spaces(text);
  const std::string_view open = format_.thinking->open;
  if (text.starts_with(open)) return enter_free(Stage::Thinking, text.substr(open.size()));
  place_.tail = text;
  return open.starts_with(text) || enter_free(Stage::Text, text);
}

bool Guide::read_thinking(std::string_view bytes) {
  const std::size_t close = place_.tail.append(bytes).find(thinking_close_);
  if (close == std::string::npos) {
    keep_last(place_.tail, thinking_close_.size());
    return true;
  }
  const std::string rest = place_.tail.substr(close + thinking_close_.size());
  return grammar_.holds_answer ? enter(Entry::AfterThinking, rest) : enter_free(Stage::Text, rest);
}

bool Guide::read_text(std::string_view bytes) {
  place_.tail += bytes;
  std::size_t first = std::string::npos;
  for (const std::string& marker : grammar_.text_markers) first = std::min(first, place_.tail.find(marker));
  if (first == std::string::npos) {
    keep_last(place_.tail, grammar_.longest_marker);
    return true;
  }
  // The rules refuse a marker that is no trigger.
  const std::string rest = place_.tail.substr(first);
  return format_.calls_follow_text() && enter(Entry::Calls, rest);
}

bool Guide::read_opening(std::string_view bytes) {
  if (!place_.matcher->accept(bytes)) return false;
  const std::size_t lead = place_.entry == Entry::AfterThinking ? format_.thinking->after_close.size() : 0;
  place_.tail += bytes;
  const std::string text = place_.tail.substr(std::min(lead, place_.tail.size()));
  const bool may_think = place_.entry == Entry::Start && format_.start == AnswerFormat::Start::Undecided;
  if (may_think && text.starts_with(format_.thinking->open)) {
    return enter_free(Stage::Thinking, std::string_view(text).substr(format_.thinking->open.size()));
  }
  if (!format_.constrained && !format_.call_required && text.starts_with(format_.before_text)) {
    return enter_free(Stage::Text, std::string_view(text).substr(format_.before_text.size()));
  }
  // Constrained text that starts like a call is read as one, so it had better be one.
  const auto opens = [&](const AnswerFormat::Trigger& trigger) { return text.starts_with(trigger.marker); };
  if (format_.constrained && std::ranges::any_of(format_.triggers, opens) && enter(Entry::Calls, text)) return true;
  if (text.size() >= grammar_.longest_marker) place_.stage = Stage::Held;
  return true;
}

// A call that is refused leaves the place as it was.
bool Guide::enter(Entry entry, std::string_view bytes) {
  if (!grammar_.rules) return false;
  auto matcher = std::make_shared<Matcher>(*grammar_.rules);
  const bool is_call = entry == Entry::Calls;
  if (!matcher->accept(static_cast<char>(entry) + std::string(is_call ? bytes : ""))) return false;
  place_ = {.stage = is_call ? Stage::Held : Stage::Opening, .matcher = std::move(matcher), .entry = entry};
  return is_call || read(bytes);
}

bool Guide::enter_free(Stage stage, std::string_view bytes) {
  place_ = {stage};
  return read(bytes);
}

std::span<const std::string> Guide::watched_markers() const {
  return place_.stage == Stage::Thinking ? std::span(&thinking_close_, 1) : std::span(grammar_.text_markers);
}

Guide::Mask Guide::build_mask() {
  if (!place_.matcher) return build_free_mask();
  Mask mask{place_.matcher->next_tokens()};
  for (const Token token : grammar_.unused_markers) set_allowed(mask.allowed, token, false);
  for (const Token token : end_tokens_) set_allowed(mask.allowed, token, false);
  mask.must_end = std::ranges::all_of(mask.allowed, [](std::uint32_t word) { return word == 0; });
  const bool may_end = place_.matcher->is_complete() && !end_tokens_.empty();
  if (mask.must_end && !may_end) throw Failure("needs a character that none of the model's tokens spells");
  for (const Token token : end_tokens_) set_allowed(mask.allowed, token, may_end);
  return mask;
}

// Only a token that completes a marker can be wrong here: by that marker, or by its bytes after it.
Guide::Mask Guide::build_free_mask() {
  std::vector<Token> suspects = grammar_.holding_markers;
  for (const std::string_view marker : watched_markers()) {
    for (std::size_t begun = 1; begun < marker.size() && begun <= place_.tail.size(); ++begun) {
      if (!place_.tail.ends_with(marker.substr(0, begun))) continue;
      const std::vector<Token> tokens = grammar_.vocabulary->starting_with(marker.substr(begun));
      suspects.insert(suspects.end(), tokens.begin(), tokens.end());
    }
  }
  Mask mask;
  const auto ban = [&](Token token) {
    mask.allowed.resize((grammar_.vocabulary->tokenizer().size() + 31) / 32, UINT32_MAX);
    set_allowed(mask.allowed, token, false);
  };
  const Bookmark bookmark(place_);
  for (const Token token : suspects) {
    if (!take(token)) ban(token);
    place_ = bookmark.restored();
  }
  // The answer is still owed.
  const bool must_go_on = place_.stage == Stage::Thinking && (format_.constrained || format_.call_required);
  for (const Token token : must_go_on ? end_tokens_ : std::span<const Token>()) ban(token);
  return mask;
}

std::vector<Token> tokens_spelling(const Tokenizer& tokenizer, std::string_view text) {
  // SentencePiece puts a space at the start and after markers. Before a line break, that is a token of its own.
  const std::string whole = (tokenizer.strips_leading_space() ? "\n" : "") + std::string(text);
  std::string_view rest = whole;
  std::vector<Token> tokens;
  for (const Token token : tokenizer.encode({.text = whole}, false)) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes == " " && !rest.starts_with(bytes)) continue;
    if (!rest.starts_with(bytes) || (rest.size() > text.size() && bytes.size() > 1)) break;
    if (rest.size() <= text.size()) tokens.push_back(token);
    rest.remove_prefix(bytes.size());
  }
  return tokens;
}

}  // namespace tickwise::grammar
