#include "grammar/guide.h"

#include <algorithm>
#include <utility>

#include "grammar/effort.h"
#include "text/answer/markers.h"

namespace tickwise::grammar {
namespace {

// Enough to try a large vocabulary from a few places in the rules.
constexpr std::int64_t kMaxStepsAtOnce = 32'000'000;

void set_allowed(TokenBits& bits, Token token, bool allowed) {
  const std::uint32_t bit = 1U << (token % 32);
  bits[token / 32] = allowed ? bits[token / 32] | bit : bits[token / 32] & ~bit;
}

void keep_last(std::string& text, std::size_t bytes) {
  if (text.size() > bytes) text.erase(0, text.size() - bytes);
}

}  // namespace

// A lone choice can try the whole vocabulary for every token, as minLength needs. The floors are for ordinary schemas.
Budget Budget::share(const Grammar& grammar, int choices) {
  constexpr std::int64_t kStepsPerVocabularyEntry = 32;
  const std::int64_t whole_vocabulary = kStepsPerVocabularyEntry * grammar.vocabulary->tokenizer().size();
  return {.reserve = std::max<std::int64_t>(256'000'000 / choices, 8'000'000),
          .per_token = std::max<std::int64_t>(whole_vocabulary / choices, 200'000),
          .history = std::max((std::size_t{256} << 20) / choices, std::size_t{8} << 20)};
}

// A place to come back to after trying tokens.
class Guide::Bookmark {
 public:
  explicit Bookmark(const Place& place) : place_(place), pieces_(place.matcher ? place.matcher->pieces() : 0) {}

  const Place& restored() const {
    if (place_.matcher) place_.matcher->go_back_to(pieces_);
    return place_;
  }

  const Place& rebuilt() const {
    if (place_.matcher) place_.matcher->rebuild_at(pieces_);
    return place_;
  }

 private:
  Place place_;
  int pieces_;
};

template <class Work>
std::int64_t Guide::within(std::int64_t steps, const Work& work) const {
  const Effort effort({.steps = steps, .history = budget_.history});
  work();
  return effort.steps_taken();
}

Guide::Guide(const Grammar& grammar, const AnswerFormat& format, std::span<const Token> end_tokens,
             const Budget& budget)
    : grammar_(grammar),
      format_(format),
      end_tokens_(end_tokens),
      thinking_close_(format.thinking != nullptr ? format.thinking->close : ""),
      budget_(budget),
      steps_left_(budget.reserve) {
  if (format.start == AnswerFormat::Start::Thinking) {
    place_.stage = Stage::Thinking;
  } else if (grammar.holds_answer) {
    reading_steps_ = within(steps_at_hand(), [&] {
      if (!enter(Entry::Start, "")) throw Failure("allows no answer");
    });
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
  if (guesses.empty() || !may_look_ahead()) return;
  const Bookmark bookmark(place_);
  try {
    std::int64_t steps = 0;
    for (const Token guess : guesses) {
      bool taken = false;
      if (steps > budget_.per_token || !masks_.back().allows(guess) || is_end(guess)) break;
      steps += within(steps_at_hand(), [&] { taken = take(guess); });
      if (!taken) break;
      steps += masks_.emplace_back(build_mask()).steps;
      guesses_.push_back(guess);
    }
    place_ = bookmark.restored();
  } catch (const std::exception&) {
    recover(bookmark);
  }
}

void Guide::accept(Token token) {
  // Also where the token was not drawn with it, or the cost would depend on whether prepare() was called.
  steps_left_ -= mask().steps;
  if (is_end(token)) {
    if (place_.matcher && place_.matcher->has_overlong_text()) {
      throw Failure("could not end a string within its maxLength, because the model had not met its pattern by then");
    }
    place_ = {Stage::Ended};
  } else {
    const std::int64_t steps = within(steps_at_hand(), [&] {
      if (!take(token)) throw Failure("does not allow a token that had to be written");
    });
    reading_steps_ += steps;
    steps_left_ = std::min(steps_left_ - steps + budget_.per_token, budget_.reserve);
  }
  // A mask that was built ahead is only kept if it could be built now.
  if (!guesses_.empty() && guesses_.front() == token && masks_[1].steps < steps_at_hand()) {
    guesses_.pop_front();
    masks_.pop_front();
  } else {
    guesses_.clear();
    masks_.clear();
  }
}

std::string Guide::forced_text() {
  if (!place_.matcher || !may_look_ahead()) return "";
  const Bookmark bookmark(place_);
  std::string text;
  try {
    within(budget_.per_token, [&] { text = place_.matcher->forced_text(); });
  } catch (const std::exception&) {
    recover(bookmark);
  }
  return text;
}

std::int64_t Guide::steps_at_hand() const {
  return std::min(steps_left_, kMaxStepsAtOnce);
}

// Only while recovering would be quick.
bool Guide::may_look_ahead() const {
  return !look_ahead_failed_ && reading_steps_ < kMaxStepsAtOnce / 4;
}

void Guide::recover(const Bookmark& bookmark) {
  look_ahead_failed_ = true;
  place_ = bookmark.rebuilt();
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
  Mask mask;
  const std::int64_t steps =
      within(steps_at_hand(), [&] { mask = place_.matcher ? build_held_mask() : build_free_mask(); });
  mask.steps = steps;
  return mask;
}

Guide::Mask Guide::build_held_mask() {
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
