#include "library/json_input.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "server/openai/chat_request.h"
#include "server/openai/completion_request.h"
#include "server/openai/embeddings.h"
#include "server/rerank_request.h"

namespace tickwise::library {
namespace {

using server::Fields;

// Remembers the names that were asked for, so that a misspelt option is refused.
class OptionReader {
 public:
  explicit OptionReader(std::string_view text) : value_(server::parse_body(text)), fields_(value_) {}

  std::optional<int> integer(std::string_view name) { return fields_.integer(known(name)); }
  std::optional<float> number(std::string_view name) { return fields_.number(known(name)); }

  std::optional<std::string> string(std::string_view name) {
    const auto text = fields_.string(known(name));
    // The system would take a path to end there.
    if (text && text->find('\0') != std::string_view::npos) refuse_field(name, "must not hold a zero byte");
    return text ? std::optional<std::string>(*text) : std::nullopt;
  }

  // A number of bytes, or text such as "8GiB".
  std::optional<std::uint64_t> size(std::string_view name) {
    const json::value* value = fields_.find(known(name));
    if (value == nullptr) return std::nullopt;
    try {
      return parse_size(value->is_string() ? std::string(value->get_string()) : server::spell_json(*value));
    } catch (const Error& error) {
      refuse_field(name, "{}", error.what());
    }
  }

  // `words` are in the order of the enumerators.
  template <class Enum>
  std::optional<Enum> choice(std::string_view name, server::Keywords words) {
    const auto word = fields_.keyword(known(name), words);
    if (!word) return std::nullopt;
    return static_cast<Enum>(std::ranges::find(words, *word) - words.begin());
  }

  void refuse_others() const {
    for (const auto& member : value_.get_object()) {
      const std::string_view name = member.key();
      if (std::ranges::find(known_, name) == known_.end()) refuse("there is no option {}", quote(name));
    }
  }

 private:
  std::string_view known(std::string_view name) { return known_.emplace_back(name); }

  json::value value_;
  Fields fields_;
  std::vector<std::string_view> known_;
};

ModelOptions read_model_options(std::string_view source, OptionReader& read) {
  ModelOptions model{.source = std::string(source)};
  model.alias = read.string("alias").value_or("");
  model.quantize = read.choice<Quantization>("quantize", {"none", "q8_0", "q4_0", "q4_k"}).value_or(model.quantize);
  model.max_context = read.integer("max_context");
  model.kv_tokens = read.integer("kv_tokens");
  model.kv_type = read.choice<KvType>("kv_type", {"f16", "q8_0"}).value_or(model.kv_type);
  model.chat_template = read.string("chat_template");
  model.draft = read.string("draft").value_or("");
  model.task = read.choice<Task>("task", {"generate", "embed", "rerank"});
  model.pooling = read.choice<Pooling>("pooling", {"mean", "cls", "last", "none"});
  model.state_slots = read.integer("state_slots");
  model.gpu_layers = read.integer("gpu_layers");
  return model;
}

}  // namespace

EngineOptions read_engine_options(std::string_view model, std::string_view text) {
  OptionReader read(text);
  EngineOptions options;
  options.models.push_back(read_model_options(model, read));
  options.device = read.string("device").value_or(options.device);
  options.threads = read.integer("threads");
  options.memory = read.size("memory");
  options.cache_mode =
      read.choice<CacheMode>("cache_mode", {"off", "live", "snapshot", "live+snapshot"}).value_or(options.cache_mode);
  options.cache_dir = read.string("cache_dir").value_or("");
  options.cache_size = read.size("cache_size");
  options.latency_target_ms = read.number("latency_target_ms");
  options.max_step_tokens = read.integer("max_step_tokens");
  options.speculate = read.choice<Speculation>("speculate", {"off", "auto"}).value_or(options.speculate);
  options.max_queue = read.integer("max_queue").value_or(options.max_queue);
  read.refuse_others();
  return options;
}

Request read_completion(std::string_view text) {
  const json::value value = server::parse_body(text);
  const Fields body(value);
  server::openai::CompletionRequest parsed = server::openai::parse_completion_request(body);
  if (parsed.prompts.size() != 1) refuse_field("prompt", "must be one prompt: submit a request for each");
  parsed.request.prompt = std::move(parsed.prompts.front());
  // The route's default of 16 tokens is OpenAI's. The libraries have none.
  if (body.find("max_tokens") == nullptr && body.find("max_completion_tokens") == nullptr) {
    parsed.request.max_tokens.reset();
  }
  return std::move(parsed.request);
}

Request read_chat(std::string_view text) {
  return server::openai::parse_chat_request(Fields(server::parse_body(text))).request;
}

EmbeddingRequest read_embedding(std::string_view text) {
  return server::openai::parse_embedding_request(Fields(server::parse_body(text)), /*allow_token_ids=*/true).request;
}

RerankRequest read_rerank(std::string_view text) {
  return server::parse_rerank_request(Fields(server::parse_body(text))).request;
}

}  // namespace tickwise::library
