#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "runtime/served_model.h"
#include "tickwise/request.h"

namespace tickwise {

namespace grammar {
struct Grammar;
}

// What an embedding or a rerank request has in place of a prompt and its sampling.
struct PreparedBatch {
  struct Input {
    std::vector<Token> tokens;
    int second_text = 0;  // As in Segment.
  };

  Task task = Task::Embed;
  Pooling pooling = Pooling::Mean;
  int dimensions = 0;  // Of an embedding, like the next one.
  bool normalize = false;
  int top_n = 0;  // Of a ranking.
  std::vector<Input> inputs;
  int tokens = 0;                  // Of all inputs.
  std::size_t document_bytes = 0;  // Of a ranking, whose caller keeps the documents to return them.

  // An estimate of what an input of so many tokens holds on the heap, with its answer.
  std::uint64_t bytes_of_input(std::size_t length) const;
  // How an error names an input.
  std::string name_of_input(std::size_t index) const;
  std::string_view field() const { return task == Task::Embed ? "input" : "documents"; }
};

// A request that has been checked and tokenised, with every default filled in. Immutable, and shared by the engine's
// thread and the reader's.
struct PreparedRequest {
  std::string model;
  std::shared_ptr<const ModelText> text;
  Clock::time_point submitted;
  std::optional<Clock::time_point> deadline;

  std::optional<PreparedBatch> batch;
  std::vector<Token> prompt;
  std::vector<int> boundaries;  // As in Submission.
  int truncated_tokens = 0;
  int added_tokens = 0;  // Leading ones that the prompt's text does not spell.
  bool fills_middle = false;
  bool is_chat = false;
  AnswerFormat format;
  std::vector<Token> thinking_closer;               // The format's, where thinking has a budget.
  std::shared_ptr<const grammar::Grammar> grammar;  // Null without a constraint or tools.
  std::string grammar_field;                        // How an error names it.
  std::size_t grammar_bytes = 0;                    // 0 for one from the cache, which others share.

  Sampling sampling;   // With a seed.
  int max_tokens = 0;  // With 0 there is one choice, which ends before its first token.
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<std::string> stop;
  int choices = 0;  // Generated. A batch has none.
  int n = 0;        // Returned.
  std::optional<int> logprobs;
  bool echo = false;
  std::uint64_t earlier_echo_bytes = 0;  // That the requests before it in its batch hold until it is submitted.

  Priority priority = Priority::Normal;
  Caller caller;
  std::string cache_salt;
  std::shared_ptr<telemetry::Timeline> timeline;  // Never null in a request that is queued.

  int prompt_tokens() const { return batch ? batch->tokens : static_cast<int>(prompt.size()); }
  bool picks_best() const { return choices > n; }
  // Its reader gets much at once, so pausing it does not bound what it holds.
  bool has_large_answer() const { return batch || echo; }
  std::span<const Token> end_tokens() const;
  bool ends_answer(Token token) const;
  // An estimate of what it holds on the heap while it waits.
  std::uint64_t bytes() const;
};

// These run on the caller's thread. Every refusal names its field.
PreparedRequest prepare_request(Request request, const ServedModel& model);
// Checks and takes over what all kinds of request have in common.
PreparedRequest begin_preparing(BatchRequest request, Task task, const ServedModel& model);

}  // namespace tickwise
