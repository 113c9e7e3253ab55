#include "engine/draft_model.h"

#include <algorithm>

namespace tickwise {

std::vector<Timing> run_draft_model(ModelStep& step, const Network& draft, int vocabulary, const TimeSource& now,
                                    Recorder& recorder) {
  for (const PageOp& copy : step.draft_page_ops) draft.backend->copy_page(copy.source, copy.page);

  const auto guess_slot = [&](const DraftWork& turn, int round) -> Token& {
    std::vector<Token>& tokens = step.work[turn.work].tokens;
    return tokens[tokens.size() - turn.guesses + round];
  };
  Batch batch;
  for (DraftWork& turn : step.draft_work) {
    // The target may have a few more tokens than the draft model. Any stand-in only makes the guesses worse.
    std::ranges::replace_if(
        turn.tokens, [&](Token token) { return token >= draft.vocabulary; }, 0);
    batch.push_back({turn.tokens, turn.first_position, turn.guesses > 0 ? 1 : 0, turn.pages, turn.state_slot});
  }

  std::vector<Timing> timings;
  for (int round = 0; !batch.empty(); ++round) {
    const double start = now();
    const StepShape shape = shape_of(batch);
    std::span<const float> logits = recorder.run(*draft.backend, batch);
    batch.clear();
    for (const DraftWork& turn : step.draft_work) {
      if (round >= turn.guesses) continue;
      const std::span<const float> row = logits.first(std::min(vocabulary, draft.vocabulary));
      logits = logits.subspan(draft.vocabulary);
      Token& guess = guess_slot(turn, round);
      guess = static_cast<Token>(std::ranges::max_element(row) - row.begin());
      const int position = turn.first_position + static_cast<int>(turn.tokens.size()) + round;
      if (round + 1 < turn.guesses) batch.push_back({{&guess, 1}, position, 1, turn.pages, turn.state_slot, round + 1});
    }
    timings.push_back({shape, now() - start});
  }
  return timings;
}

}  // namespace tickwise
