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

Prompt parse_prompt(const json::value& prompt, std::string_view field, const Fields& body) {
  // Editors send an empty suffix at the end of a file, whatever the model.
  const std::string_view suffix = body.string("suffix").value_or("");
  if (prompt.is_array()) {
    if (!suffix.empty()) refuse_field("suffix", "needs a prompt that is a string");
    return as_tokens(prompt, field);
  }
  if (!prompt.is_string()) refuse_field(field, "expected a string or an array of token ids");
  Text text{std::string(prompt.get_string()), body.boolean("add_special_tokens").value_or(true)};
  if (!suffix.empty()) text.suffix = suffix;
  return text;
}

std::vector<Prompt> parse_prompts(const Fields& body, int choices_each) {
  const json::value& value = body.require("prompt");
  const json::array* batch = value.if_array();
  std::vector<Prompt> prompts;
  if (batch == nullptr || batch->empty() || !(batch->front().is_string() || batch->front().is_array())) {
    prompts.push_back(parse_prompt(value, "prompt", body));
    return prompts;
  }
  const std::size_t count = batch->size();
  if (count > kMaxPrompts) refuse_field("prompt", "a batch may have at most {} prompts, not {}", kMaxPrompts, count);
  if (count * choices_each > kMaxChoicesOfBatch) {
    refuse_field("prompt", "a batch may have at most {} choices, not {} prompts with {} each", kMaxChoicesOfBatch,
                 count, choices_each);
  }
  if (count > 1 && !body.string("suffix").value_or("").empty()) refuse_field("suffix", "needs a single prompt");
  for (const json::value& prompt : *batch) {
    prompts.push_back(parse_prompt(prompt, count > 1 ? fmt::format("prompt[{}]", prompts.size()) : "prompt", body));
  }
  return prompts;
}

}  // namespace

CompletionRequest parse_completion_request(const Fields& body) {
  refuse_any_of(kUnsupportedInCompletion, body);
  CompletionRequest parsed{parse_shared_fields(body)};
  Request& request = parsed.request;
  parsed.prompts = parse_prompts(body, request.best_of.value_or(request.n));
  request.echo = body.boolean("echo").value_or(false);
  request.logprobs = body.integer("logprobs", 0, kMaxTopLogprobs);
  if (!request.max_tokens) request.max_tokens = std::max(kDefaultCompletionTokens, request.min_tokens);
  return parsed;
}

}  // namespace tickwise::server::openai
