#include "engine/echo.h"

#include <algorithm>

namespace tickwise {

int count_added_tokens(const Tokenizer& tokenizer, const Prompt& prompt, std::span<const Token> tokens) {
  const auto* raw = std::get_if<Text>(&prompt);
  const std::vector<Token>& prefix = tokenizer.enclosure().prefix;
  if (raw == nullptr || !raw->add_special_tokens || raw->text.starts_with(tokenizer.decode(prefix))) return 0;
  return static_cast<int>(std::ranges::mismatch(prefix, tokens).in1 - prefix.begin());
}

std::uint64_t bytes_of_echo(const PreparedRequest& request) {
  if (!request.echo) return 0;
  std::uint64_t per_token = sizeof(Logprob);
  if (request.logprobs) {
    per_token += sizeof(ScoredPosition) + sizeof(TokenLogprobs) +
                 static_cast<std::uint64_t>(*request.logprobs) * (sizeof(ScoredToken) + sizeof(Logprob));
  }
  return request.prompt.size() * per_token;
}

void score_prompt(const PreparedRequest& request, std::span<const float> logits, std::size_t width, ThreadPool& pool,
                  PromptScores& scores) {
  const std::size_t first = scores.size();
  const std::size_t rows = logits.size() / width;
  scores.reserve(request.prompt.size() - 1);
  scores.resize(first + rows);
  pool.parallel_for(static_cast<int>(rows), [&](int index, int /*thread*/) {
    // The row's padding stands for no token.
    const std::span<const float> row = logits.subspan(index * width, request.text->tokenizer().size());
    const RowLogprobs logprobs(row, request.logprobs.value_or(0));
    scores[first + index] = {.logprob = logprobs.of(row[request.prompt[first + index + 1]]),
                             .top = {logprobs.top().begin(), logprobs.top().end()}};
  });
}

Echo make_echo(const PreparedRequest& request, const PromptScores& scores) {
  const Tokenizer& tokenizer = request.text->tokenizer();
  const auto spelled = [&](Token token, float logprob) {
    return Logprob{token, std::string(tokenizer.bytes(token)), logprob};
  };
  Echo echo{.text = tokenizer.decode(std::span(request.prompt).subspan(request.added_tokens))};
  echo.tokens.reserve(request.prompt.size());
  for (const Token token : request.prompt) echo.tokens.push_back(spelled(token, 0));
  echo.logprobs.resize(scores.size());
  for (std::size_t index = 0; index < scores.size(); ++index) {
    TokenLogprobs& logprobs = echo.logprobs[index];
    logprobs.chosen = spelled(request.prompt[index + 1], scores[index].logprob);
    logprobs.top.reserve(scores[index].top.size());
    for (const ScoredToken& other : scores[index].top) logprobs.top.push_back(spelled(other.token, other.logprob));
  }
  return echo;
}

}  // namespace tickwise
