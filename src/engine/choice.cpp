#include "engine/choice.h"

#include <algorithm>

#include "scheduler/plan.h"

namespace tickwise {

DrawTimes& DrawTimes::operator+=(const DrawTimes& other) {
  total += other.total;
  processing += other.processing;
  guessing += other.guessing;
  return *this;
}

Choice::Choice(const PreparedRequest& request, int index, Guessing guessing)
    : request_(request),
      index_(index),
      guessing_(guessing),
      sampler_(request.sampling, index, request.prompt, &request.text->tokenizer()) {
  if (!request.stop.empty() || request.format.thinking_budget) text_.emplace(request);
  if (request.grammar) {
    guide_.emplace(*request.grammar, request.format, request.end_tokens(),
                   grammar::Budget::share(*request.grammar, request.choices));
  }
  if (guessing == Guessing::ForcedAndLookUp) drafter_.emplace(request.prompt);
  heed_thinking_budget();
}

void Choice::prepare_masks(std::span<const Token> guesses) {
  try {
    guide_->prepare(guesses);
  } catch (const std::exception&) {
    mask_failure_ = std::current_exception();
  }
}

DrawTimes Choice::advance(std::span<float> logits, std::span<const Token> guesses, std::vector<OutputToken>& output) {
  if (mask_failure_) std::rethrow_exception(mask_failure_);
  const Clock::time_point start = Clock::now();
  DrawTimes times;
  const std::size_t width = logits.size() / (guesses.size() + 1);
  guesses_.clear();
  for (std::size_t row = 0; row <= guesses.size(); ++row) {
    // The row's padding stands for no token, so it is never drawn.
    const OutputToken& drawn =
        output.emplace_back(draw(logits.subspan(row * width, request_.text->tokenizer().size()), times));
    if (drawn.finish_reason || (row < guesses.size() && drawn.chosen.token != guesses[row])) break;
  }
  if (guessing_ != Guessing::Off && !output.back().finish_reason) {
    const Clock::time_point drawn = Clock::now();
    guesses_ = forced_tokens();
    guesses_are_forced_ = !guesses_.empty();
    if (drafter_ && guesses_.empty()) guesses_ = drafter_->guess(kMaxDraftTokens);
    times.guessing = seconds_since(drawn);
  }
  times.total = seconds_since(start);
  return times;
}

void Choice::heed_thinking_budget() {
  if (closing_.empty() && text_ && text_->must_close_thinking()) closing_ = request_.thinking_closer;
}

// They are only guesses, since the model may spell the same text with other tokens.
std::vector<Token> Choice::forced_tokens() {
  const Tokenizer& tokenizer = request_.text->tokenizer();
  std::vector<Token> tokens(closing_.begin(), closing_.end());
  if (const std::string text = tokens.empty() && guide_ ? guide_->forced_text() : ""; !text.empty()) {
    tokens = grammar::tokens_spelling(tokenizer, text);
    // A space mostly starts the token that follows.
    if (!tokens.empty() && tokenizer.bytes(tokens.back()) == " ") tokens.pop_back();
  }
  tokens.resize(std::min<std::size_t>(tokens.size(), kMaxDraftTokens));
  return tokens;
}

Sample Choice::pick(std::span<float> row) {
  const std::optional<int> logprobs = request_.picks_best() ? request_.logprobs.value_or(0) : request_.logprobs;
  if (!closing_.empty()) {
    const Token token = closing_.front();
    closing_ = closing_.subspan(1);
    grammar::TokenBits only((row.size() + 31) / 32);
    only[token / 32] = 1U << (token % 32);
    Sample sample = sampler_.sample(row, {}, logprobs, only);
    sample.surprise.reset();
    return sample;
  }
  static const grammar::Guide::Mask kAllowsAll;
  const grammar::Guide::Mask& mask = guide_ ? guide_->mask() : kAllowsAll;
  // An end token that was drawn and ignored would have no text, and would start the model on another turn.
  const bool must_go_on = (generated_ < request_.min_tokens || request_.ignore_eos) && !mask.must_end;
  return sampler_.sample(row, must_go_on ? request_.end_tokens() : std::span<const Token>(), logprobs, mask.allowed);
}

OutputToken Choice::draw(std::span<float> row, DrawTimes& times) {
  const Sample sample = pick(row);
  times.processing += sample.processing_seconds;

  sampler_.accept(sample);
  ++generated_;
  if (drafter_) drafter_->append(sample.token);
  if (text_) text_->push(sample.token);
  if (guide_) guide_->accept(sample.token);
  heed_thinking_budget();

  OutputToken output{.choice = index_,
                     .chosen = {sample.token, sample.logprob},
                     .top = {sample.row.top().begin(), sample.row.top().end()}};
  if (request_.ends_answer(sample.token) || (text_ && text_->stopped()) || (guide_ && guide_->ended())) {
    output.finish_reason = FinishReason::Stop;
  } else if (generated_ == request_.max_tokens) {
    output.finish_reason = FinishReason::Length;
  }
  return output;
}

}  // namespace tickwise
