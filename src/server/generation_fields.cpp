#include "server/generation_fields.h"

#include <array>
#include <span>

#include "base/error.h"
#include "server/common_fields.h"
#include "server/sampling_fields.h"

namespace tickwise::server {
namespace {

constexpr auto kExtensionsOfOtherServers = std::to_array<Unsupported>({
    {"allowed_token_ids"},
    {"bad_words", {"[]"}},
    {"ebnf"},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"include_stop_str_in_output", {"false"}},
    {"json_schema"},
    {"lora", {"[]"}},
    {"lora_path"},
    {"n_predict", {"-1"}},
    {"no_stop_trim", {"false"}},
    {"prompt_logprobs"},
    {"repeat_penalty", {"1"}},
    {"return_hidden_states", {"false"}},
    {"skip_special_tokens", {"true"}},
    {"stop_token_ids", {"[]"}},
    {"structured_outputs"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", {"false"}},
});

void constrain(Request& request, Constraint constraint) {
  if (request.constraint) refuse_field(constraint.field, "cannot be combined with {}", request.constraint->field);
  request.constraint = std::move(constraint);
}

void parse_own_constraints(const Fields& body, Request& request) {
  using Kind = Constraint::Kind;
  if (const auto regex = body.string("regex")) {
    constrain(request, {.kind = Kind::Regex, .text = std::string(*regex), .field = "regex"});
  }
  if (const json::value* list = body.find("choice")) {
    Constraint choice{.kind = Kind::Choice, .field = "choice"};
    for (const json::value& item : as_array(*list, "choice")) choice.choices.emplace_back(as_string(item, "choice"));
    if (choice.choices.empty()) refuse_field("choice", "must hold at least one string");
    constrain(request, std::move(choice));
  }
  // llama.cpp's clients send an empty grammar for none.
  if (const std::string_view grammar = body.string("grammar").value_or(""); !grammar.empty()) {
    constrain(request, {.kind = Kind::Grammar, .text = std::string(grammar), .field = "grammar"});
  }
}

}  // namespace

ParsedRequest parse_generation_fields(const Fields& body) {
  refuse_any_of(kExtensionsOfOtherServers, body);
  ParsedRequest parsed;
  Request& request = parsed.request;
  parse_common_fields(body, request);
  request.sampling = parse_sampling(body);
  request.min_tokens = body.integer("min_tokens", 0).value_or(0);
  request.ignore_eos = body.boolean("ignore_eos").value_or(false);
  parse_own_constraints(body, request);
  parsed.stream = body.boolean("stream").value_or(false);
  return parsed;
}

std::vector<std::string> parse_stop(const Fields& body, std::string_view name) {
  std::vector<std::string> stop;
  const json::value* value = body.find(name);
  if (value == nullptr) return stop;
  if (!value->is_string() && !value->is_array()) refuse_field(name, "expected a string or an array of strings");
  for (const json::value& item : value->is_array() ? std::span(value->get_array()) : std::span(value, 1)) {
    const std::string_view text = as_string(item, name);
    if (!text.empty()) stop.emplace_back(text);
    if (stop.size() > kMaxStopStrings) refuse_field(name, "holds more than the limit of {} strings", kMaxStopStrings);
  }
  return stop;
}

void constrain_to_schema(Request& request, const Fields& holder, std::string_view name) {
  holder.require(name);
  constrain(request, {.text = holder.object_text(name), .field = holder.path_of(name)});
}

void constrain_to_any_object(Request& request, std::string field) {
  constrain(request, {.text = R"({"type":"object"})", .field = std::move(field)});
}

void only_warm_cache(Request& request) {
  request.max_tokens = 0;
  request.echo = true;       // The engine takes no request that gives nothing back.
  request.logprobs.reset();  // They would score the prompt, which bypasses the cache.
}

}  // namespace tickwise::server
