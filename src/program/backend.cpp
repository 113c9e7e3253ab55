#include "program/backend.h"

#include "base/error.h"

namespace tickwise {

BatchRules::BatchRules(const Program& program)
    : vocabulary(program.vocabulary()), positions(program.position_limit()), is_encoder(program.is_encoder()) {}

void check_batch(const Batch& batch, const BackendOptions& options, const BatchRules& rules) {
  const auto require = [](bool holds, std::string_view fault) {
    if (!holds) fail(Status::Unknown, "the back end was given a batch with {}", fault);
  };
  const int vocabulary = rules.vocabulary;
  const std::optional<int> positions = rules.positions;
  std::int64_t tokens = 0;
  std::int64_t logit_rows = 0;
  for (const Segment& segment : batch) {
    const std::int64_t count = std::ssize(segment.tokens);
    require(count > 0 && segment.first_position >= 0, "an empty segment or a negative position");
    require(segment.logit_rows >= 0 && segment.logit_rows <= count, "more logit rows than tokens in a segment");
    if (rules.is_encoder) {
      require(segment.first_position == 0, "a part of an encoder's input");
    } else {
      require(segment.first_position + count <= std::ssize(segment.pages) * kPageTokens, "a position past its pages");
      require(!segment.leading_rows, "leading rows, which only an encoder returns");
    }
    require(!positions || segment.first_position + count <= *positions, "a position that the model has not learned");
    for (const PageId page : segment.pages) require(page >= 0 && page < options.pages, "a page outside the pool");
    for (const Token token : segment.tokens)
      require(token >= 0 && token < vocabulary, "a token outside the vocabulary");
    tokens += count;
    logit_rows += segment.logit_rows;
  }
  require(tokens <= options.max_tokens, "too many tokens");
  require(logit_rows <= options.max_logit_rows, "too many logit rows");
}

}  // namespace tickwise
