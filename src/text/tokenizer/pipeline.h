#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_model.h"

namespace tickwise {

// How a piece turns back into bytes.
struct Decoder {
  bool visible_bytes = false;
  bool byte_fallback = false;
  std::string space_mark;  // Empty when pieces have none.
  bool strips_leading_space = false;
};

// What both file formats come down to. Every id in it is inside the vocabulary.
struct Pipeline {
  std::shared_ptr<const Vocabulary> vocabulary;
  std::vector<AddedToken> added;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<WordModel> model;
  Decoder decoder;

  std::vector<Token> prefix;  // What add_special_tokens puts first: BOS, or nothing.
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> end_tokens;  // Besides `eos`.
};

Pipeline read_gguf_pipeline(const json::object& metadata);
// `config` is the folder's config.json.
Pipeline read_folder_pipeline(const std::filesystem::path& folder, const json::object& config);

// Makes a control token of each BOS or end token that a file names but lists as ordinary, and adds the end tokens
// that are known by their spelling. A reader calls it before it makes the model, which must know the markers.
void settle_control_tokens(Pipeline& pipeline);

}  // namespace tickwise
