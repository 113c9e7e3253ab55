#include "samples.h"

#include <boost/json/serialize.hpp>
#include <sstream>
#include <stdexcept>

#include "base/files.h"
#include "support/files.h"

namespace tickwise::test {

std::unique_ptr<Tokenizer> load_folder(const std::filesystem::path& folder, json::object config) {
  return load_tokenizer({.format = ModelFormat::HuggingFace, .path = folder, .metadata = std::move(config)});
}

std::unique_ptr<Tokenizer> load_gguf(json::object metadata) {
  return load_tokenizer({.format = ModelFormat::Gguf, .path = "model.gguf", .metadata = std::move(metadata)});
}

std::unique_ptr<Tokenizer> load_style(const std::string& style) {
  if (style == "smollm2") return load_folder(test_data("SmolLM2-135M-Instruct"));
  if (style == "gpt2") return load_folder(test_data("gpt2"));
  if (style == "minilm") return load_folder(test_data("all-MiniLM-L6-v2"));
  if (style == "xlm-roberta") return load_folder(test_data("xlm-roberta-base"));
  return load_folder(fixture("tokenizers/" + style));
}

json::object real_metadata(const std::string& name) {
  return open_model_files(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf")).metadata;
}

std::unique_ptr<Tokenizer> load_real(const std::string& name) {
  return load_gguf(real_metadata(name));
}

std::vector<PublishedCase> published_cases(const std::string& name) {
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  const std::string inputs = read_text_file(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf.inp"));
  std::istringstream outputs(read_text_file(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf.out")));
  std::vector<PublishedCase> cases;
  std::size_t begin = 0;
  for (std::string line; std::getline(outputs, line); begin += cases.back().text.size() + kSeparator.size()) {
    std::istringstream numbers(line);
    cases.push_back({inputs.substr(begin, inputs.find(kSeparator, begin) - begin),
                     std::vector<Token>(std::istream_iterator<Token>(numbers), {})});
  }
  if (cases.size() < 40) throw std::runtime_error("too few cases for " + name);
  return cases;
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

std::unique_ptr<Tokenizer> load_json(const json::object& file) {
  const TempDir folder;
  folder.write("tokenizer.json", json::serialize(file));
  return load_folder(folder.path());
}

json::object with(json::object object, std::string_view key, std::string_view value) {
  object[key] = parse_json(value);
  return object;
}

std::vector<std::string> end_spellings(const Tokenizer& tokenizer) {
  std::vector<std::string> spellings;
  for (const Token token : tokenizer.end_tokens()) spellings.emplace_back(tokenizer.bytes(token));
  return spellings;
}

MarkedText marked(std::string_view text) {
  MarkedText result;
  bool inside = false;
  for (const char byte : text) {
    if (byte != '\1') {
      result.text += byte;
    } else if ((inside = !inside)) {
      result.untrusted.push_back({result.text.size(), 0});
    } else {
      result.untrusted.back().end = result.text.size();
    }
  }
  return result;
}

std::string repeated(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

}  // namespace tickwise::test
