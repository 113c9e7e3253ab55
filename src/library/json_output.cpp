#include "library/json_output.h"

#include <array>
#include <cmath>

#include "base/json.h"
#include "base/utf8.h"
#include "server/fields.h"
#include "telemetry/json_text.h"

namespace tickwise::library {
namespace {

json::value string_json(std::string_view bytes) {
  return json::string(repair_utf8(bytes));
}

// JSON has no NaN, which damaged weights can give.
json::value float_json(float number) {
  return std::isnan(number) ? json::value() : json::value(number);
}

template <class Items, class Write>
json::array array_json(const Items& items, const Write& write) {
  json::array array;
  for (const auto& item : items) array.emplace_back(write(item));
  return array;
}

json::object logprob_json(const Logprob& scored) {
  return {{"token", scored.token},
          {"bytes", array_json(scored.bytes, [](char byte) { return int{static_cast<unsigned char>(byte)}; })},
          {"logprob", float_json(scored.logprob)}};
}

json::object position_json(const TokenLogprobs& position) {
  json::object object = logprob_json(position.chosen);
  object["top"] = array_json(position.top, logprob_json);
  return object;
}

json::object call_json(const ToolCallDelta& call) {
  return {{"index", call.index},
          {"id", string_json(call.id)},
          {"name", string_json(call.name)},
          {"arguments", string_json(call.arguments)}};
}

json::object document_json(const RankedDocument& document) {
  return {{"index", document.index}, {"score", float_json(document.score)}, {"logit", float_json(document.logit)}};
}

json::value error_json(const std::optional<Error>& error) {
  if (!error) return nullptr;
  return json::object{{"message", string_json(error->what())},
                      {"status", status_name(error->status())},
                      {"code", string_json(error->code())},
                      {"field", string_json(error->field())}};
}

json::object members_of(const Delta& delta) {
  return {{"choice", delta.choice},
          {"text", string_json(delta.text)},
          {"reasoning", string_json(delta.reasoning)},
          {"tool_calls", array_json(delta.tool_calls, call_json)},
          {"tokens", json::array(delta.tokens.begin(), delta.tokens.end())},
          {"logprobs", array_json(delta.logprobs, position_json)},
          {"finish_reason", delta.finish_reason ? string_json(name_of(*delta.finish_reason)) : json::value()},
          {"stop_string", delta.stop_string ? string_json(*delta.stop_string) : json::value()}};
}

json::object members_of(const Echo& echo) {
  return {{"text", string_json(echo.text)},
          {"tokens", array_json(echo.tokens, [](const Logprob& scored) { return scored.token; })},
          {"logprobs", array_json(echo.logprobs, position_json)}};
}

json::object members_of(const Embeddings& embeddings) {
  return {{"inputs", embeddings.vectors.size()},
          {"dimensions", embeddings.dimensions},
          {"pooling", name_of(embeddings.pooling)},
          {"normalized", embeddings.normalized}};
}

json::object members_of(const Ranking& ranking) {
  json::object members;
  members["documents"] = array_json(ranking.documents, document_json);
  return members;
}

json::object members_of(const Final& final) {
  const Usage& usage = final.usage;
  return {{"usage", json::object{{"prompt_tokens", usage.prompt_tokens},
                                 {"cached_tokens", usage.cached_tokens},
                                 {"completion_tokens", usage.completion_tokens},
                                 {"truncated_tokens", usage.truncated_tokens},
                                 {"reasoning_tokens", usage.reasoning_tokens}}},
          {"error", error_json(final.error)}};
}

}  // namespace

const char* type_of(const Event& event) {
  constexpr auto kTypes = std::to_array({"delta", "echo", "embeddings", "ranking", "final"});
  static_assert(kTypes.size() == std::variant_size_v<Event>);
  return kTypes[event.index()];
}

std::string event_json(const Event& event) {
  json::object members = std::visit([](const auto& each) { return members_of(each); }, event);
  members["type"] = type_of(event);
  std::string text = server::spell_json(members);
  if (const auto* final = std::get_if<Final>(&event)) {
    text.insert(text.size() - 1, R"(,"receipt":)" + to_json(final->receipt));
  }
  return text;
}

std::string model_json(const ModelInfo& model) {
  return telemetry::json_text(json::object{{"name", model.name},
                                           {"task", name_of(model.task)},
                                           {"architecture", model.architecture},
                                           {"tensor_types", model.tensor_types},
                                           {"parameters", model.parameters},
                                           {"vocabulary", model.vocabulary},
                                           {"max_context", model.max_context},
                                           {"kv_tokens", model.kv_tokens},
                                           {"has_chat_template", model.has_chat_template},
                                           {"embedding_dimensions", model.embedding_dimensions}});
}

}  // namespace tickwise::library
