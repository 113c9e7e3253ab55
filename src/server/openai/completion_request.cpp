#include "server/openai/completion_request.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "server/common_fields.h"
#include "server/openai/requests.h"

namespace tickwise::server::openai {
namespace {

constexpr int kDefaultCompletionTokens = 16;  // OpenAI's, for /v1/completions only.

// These need a chat template.
constexpr auto kUnsupportedInCompletion = std::to_array<Unsupported>({
    {"tools", {"[]"}},
    {"tool_choice", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"reasoning_effort", {R"("none")"}},
    // From other servers' extensions of the dialect.
    {"chat_template"},
    {"chat_template_kwargs", {"{}"}},
    {"continue_final_message", {"false"}},
    {"documents", {"[]"}},
});

Prompt parse_prompt(const Fields& body) {
  const json::value* prompt = &body.require("prompt");
  // Several clients wrap their one prompt in a batch.
  if (const json::array* batch = prompt->if_array();
      batch != nullptr && !batch->empty() && (batch->front().is_string() || batch->front().is_array())) {
    if (batch->size() > 1) refuse_unsupported("prompt", "a batch of prompts");
    prompt = &batch->front();
  }
  if (prompt->is_array()) return as_tokens(*prompt, "prompt");
  if (!prompt->is_string()) refuse_field("prompt", "expected a string or an array of token ids");
  return Text{std::string(prompt->get_string()), body.boolean("add_special_tokens").value_or(true)};
}

}  // namespace

ParsedRequest parse_completion_request(const Fields& body) {
  refuse_any_of(kUnsupportedInCompletion, body);
  ParsedRequest parsed = parse_shared_fields(body);
  Request& request = parsed.request;
  request.prompt = parse_prompt(body);
  request.logprobs = body.integer("logprobs", 0, kMaxTopLogprobs);
  if (!request.max_tokens) request.max_tokens = std::max(kDefaultCompletionTokens, request.min_tokens);
  return parsed;
}

}  // namespace tickwise::server::openai
