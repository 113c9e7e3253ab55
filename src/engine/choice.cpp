#include "engine/choice.h"

#include "scheduler/plan.h"

namespace tickwise {

DrawTimes& DrawTimes::operator+=(const DrawTimes& other) {
  total += other.total;
  processing += other.processing;
  guessing += other.guessing;
  return *this;
}

Choice::Choice(const PreparedRequest& request, int index, bool look_up)
    : request_(request), index_(index), sampler_(request.sampling, index, request.prompt) {
  if (!request.stop.empty()) text_.emplace(request);
  if (look_up) drafter_.emplace(request.prompt);
}

DrawTimes Choice::advance(std::span<float> logits, std::span<const Token> guesses, std::vector<OutputToken>& output) {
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
  if (drafter_ && !output.back().finish_reason) {
    const Clock::time_point drawn = Clock::now();
    guesses_ = drafter_->guess(kMaxDraftTokens);
    times.guessing = seconds_since(drawn);
  }
  times.total = seconds_since(start);
  return times;
}

OutputToken Choice::draw(std::span<float> row, DrawTimes& times) {
  // An end token that was drawn and ignored would have no text, and would start the model on another turn.
  const bool must_go_on = generated_ < request_.min_tokens || request_.ignore_eos;
  const auto banned = must_go_on ? request_.text->tokenizer().end_tokens() : std::span<const Token>();
  const std::optional<int> logprobs = request_.picks_best() ? request_.logprobs.value_or(0) : request_.logprobs;
  const Sample sample = sampler_.sample(row, banned, logprobs);
  times.processing += sample.processing_seconds;

  sampler_.accept(sample.token);
  ++generated_;
  if (drafter_) drafter_->append(sample.token);
  if (text_) text_->push(sample.token);

  OutputToken output{.choice = index_,
                     .chosen = {sample.token, sample.logprob},
                     .top = {sample.row.top().begin(), sample.row.top().end()}};
  if (request_.ends_answer(sample.token) || (text_ && text_->stopped())) {
    output.finish_reason = FinishReason::Stop;
  } else if (generated_ == request_.max_tokens) {
    output.finish_reason = FinishReason::Length;
  }
  return output;
}

}  // namespace tickwise
