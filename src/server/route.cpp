#include "server/route.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace tickwise::server {
namespace {

std::size_t text_bytes(const Prompt& prompt) {
  if (std::holds_alternative<std::vector<Token>>(prompt)) return 0;  // The limit on JSON values bounds them.
  if (const auto* text = std::get_if<Text>(&prompt)) {
    return text->text.size() + (text->suffix ? text->suffix->size() : 0);
  }
  const Chat& chat = std::get<Chat>(prompt);
  std::size_t bytes = chat.template_arguments.size();
  for (const Tool& tool : chat.tools) {
    bytes += tool.name.size() + (tool.description ? tool.description->size() : 0) + tool.parameters.size();
  }
  for (const Message& message : chat.messages) {
    bytes += message.name.size() + message.content.size() + message.reasoning.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) bytes += call.id.size() + call.name.size() + call.arguments.size();
  }
  return bytes;
}

}  // namespace

json::value Call::parse_request() const {
  json::value value = parse_body(body);
  if (const json::value* id = Fields(value).find("request_id"); id != nullptr && id->is_string()) {
    timeline->offer_client_request_id(id->get_string());
  }
  return value;
}

std::string Call::model(std::string_view requested) const {
  if (!key.models) return engine->resolve(requested);
  try {
    if (std::string name = engine->resolve(requested); key.may_use(name)) return name;
  } catch (const Error& error) {
    // The engine's message may list the other models.
    if (error.status() != Status::InvalidArgument) throw;
  }
  refuse_unknown_model(requested);
}

std::string Call::model(std::string_view requested, Task task) const {
  std::vector<ModelInfo> models = engine->models();
  if (key.may_use(requested) && std::ranges::count(models, requested, &ModelInfo::name) > 0) return model(requested);
  // The task of a model that is not loaded is not known, so that one may be meant too.
  std::erase_if(models, [&](const ModelInfo& other) { return other.loaded && other.task != task; });
  const bool one_fits = models.size() == 1 && models.front().loaded && key.may_use(models.front().name);
  return one_fits ? models.front().name : model(requested);
}

std::unique_ptr<http::Answer> Call::generate(Request request, std::unique_ptr<AnswerWriter> writer) const {
  timeline->set_stream(writer->streams());
  return answer_with(engine->submit(std::move(request)), std::move(writer), timeline, wake);
}

std::vector<Token> Call::tokenize(const Fields& fields, const Prompt& prompt, std::string_view field) const {
  return std::move(tokenize_all(fields, {&prompt, 1}, field).front());
}

std::vector<std::vector<Token>> Call::tokenize_all(const Fields& fields, std::span<const Prompt> prompts,
                                                   std::string_view field) const {
  // No context bounds this work, and one long word takes about 50 times its size in memory.
  constexpr std::size_t kMaxBytes = 4 << 20;
  std::size_t bytes = 0;
  for (const Prompt& prompt : prompts) bytes += text_bytes(prompt);
  if (bytes > kMaxBytes) {
    refuse_field(field, "exceeds the limit of {} for text that is only tokenized", format_size(kMaxBytes));
  }
  const std::string name = model(fields.string("model").value_or(""), Task::Generate);
  std::vector<std::vector<Token>> tokens;
  for (const Prompt& prompt : prompts) tokens.push_back(engine->tokenize(name, prompt));
  return tokens;
}

std::vector<const Route*> all_routes() {
  std::vector<const Route*> routes;
  for (const auto table :
       {native_routes(), telemetry_routes(), openai::routes(), anthropic::routes(), rerank_routes(), fleet_routes()}) {
    for (const Route& route : table) routes.push_back(&route);
  }
  return routes;
}

void refuse_unknown_model(std::string_view name) {
  throw Error(Status::InvalidArgument, fmt::format("model: there is no model {}; see /v1/models", quote(name)), "model",
              "model_not_found");
}

}  // namespace tickwise::server
