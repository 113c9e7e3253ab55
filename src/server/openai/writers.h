#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/generation_answer.h"

// What the answers of chat completions and completions share: the envelope, the list of choices and the chunks.
// The JSON is written as text, token by token: a tree would have to be serialised in one long turn of the I/O thread.
namespace tickwise::server::openai {

struct AnswerShape {
  int choices = 1;
  bool logprobs = false;
  bool stream = false;
  bool include_usage = false;
  bool echo = false;                                                   // Each choice starts with its prompt.
  std::vector<std::shared_ptr<telemetry::Timeline>> prompt_timelines;  // Of a batch.
};

// How one endpoint spells one choice.
class ChoiceEncoder {
 public:
  virtual ~ChoiceEncoder() = default;

  // Returns whether that gave a stream something to send.
  virtual bool add(const Delta& delta) = 0;
  // The choice's members between "index" and "finish_reason", for what was added since the last call.
  virtual std::string take() = 0;
  virtual std::size_t held_bytes() const = 0;
};

// `object` is the value of the member of that name. There is one encoder for each choice.
std::unique_ptr<AnswerWriter> make_choices_writer(const AnswerShape& shape, std::string_view object,
                                                  std::string_view id, std::string_view model,
                                                  std::vector<std::unique_ptr<ChoiceEncoder>> encoders);

// JSON has no infinity. OpenAI's value for "very unlikely" stands in.
float finite(float logprob);

// A token with its alternatives, as chat completions and responses list them.
std::string token_logprobs_json(const TokenLogprobs& token);

}  // namespace tickwise::server::openai
