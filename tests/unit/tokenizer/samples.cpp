#include "samples.h"

#include "support/files.h"

namespace tickwise::test {

std::unique_ptr<Tokenizer> load_folder(const std::filesystem::path& folder, json::object config) {
  return load_tokenizer({.format = ModelFormat::HuggingFace, .path = folder, .metadata = std::move(config)});
}

std::unique_ptr<Tokenizer> load_gguf(json::object metadata) {
  return load_tokenizer({.format = ModelFormat::Gguf, .path = "model.gguf", .metadata = std::move(metadata)});
}

std::unique_ptr<Tokenizer> load_style(const std::string& style) {
  return load_folder(style == "smollm2" ? test_data("SmolLM2-135M-Instruct") : fixture("tokenizers/" + style));
}

std::unique_ptr<Tokenizer> load_real(const std::string& name) {
  return load_tokenizer(open_model_files(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf")));
}

json::object style_json(const std::string& style) {
  return read_json_file(fixture("tokenizers/" + style + "/tokenizer.json"));
}

json::object style_as_gguf(const std::string& style, std::string_view pre) {
  const json::object file = style_json(style);
  json::array tokens;
  json::array types;
  json::array scores;
  const auto set = [&](const json::value& id, std::string_view piece, int type) {
    const auto index = id.to_number<std::size_t>();
    for (json::array* array : {&tokens, &types, &scores}) array->resize(std::max(array->size(), index + 1));
    tokens[index] = piece;
    types[index] = type;
    scores[index] = -id.to_number<double>();
  };
  for (const auto& [piece, id] : file.at("model").at("vocab").as_object()) set(id, piece, 1);
  for (const json::value& token : file.at("added_tokens").as_array()) {
    set(token.at("id"), token.at("content").as_string(), token.at("special").as_bool() ? 3 : 4);
  }
  json::array merges;
  for (const json::value& pair : file.at("model").at("merges").as_array()) {
    merges.emplace_back(std::string(pair.at(0).as_string()) + " " + std::string(pair.at(1).as_string()));
  }
  return {{"tokenizer.ggml.model", pre.empty() ? "llama" : "gpt2"},
          {"tokenizer.ggml.pre", pre},
          {"tokenizer.ggml.tokens", tokens},
          {"tokenizer.ggml.token_type", types},
          {"tokenizer.ggml.scores", scores},
          {"tokenizer.ggml.merges", merges},
          {"tokenizer.ggml.bos_token_id", std::ranges::find(tokens, json::value("<s>")) - tokens.begin()}};
}

std::vector<std::string> recorded_texts() {
  const json::object file = read_json_file(fixture("tokenizers/texts.json"));
  std::vector<std::string> texts;
  for (const json::value& text : file.at("texts").as_array()) texts.emplace_back(text.as_string());
  return texts;
}

}  // namespace tickwise::test
