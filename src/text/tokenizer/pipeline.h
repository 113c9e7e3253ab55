#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_model.h"
#include "text/tokenizer/word_piece.h"

namespace tickwise {

// How a piece turns back into bytes.
struct Decoder {
  bool visible_bytes = false;
  bool byte_fallback = false;
  std::string space_mark;  // Empty when pieces have none.
  bool strips_leading_space = false;
  // WordPiece's. A piece that lacks it starts a word, and so has a space before it.
  std::optional<std::string> continuation_prefix;
  bool attaches_punctuation = false;  // Then "." and "'s" have none.
};

using ModelSettings = std::variant<BpeSettings, UnigramSettings, WordPieceSettings>;

// What both file formats come down to. Every id in it is inside the vocabulary.
struct Pipeline {
  std::shared_ptr<const Vocabulary> vocabulary;
  std::vector<AddedToken> added;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<WordModel> model;
  Decoder decoder;

  Enclosure enclosure;  // add_special_tokens puts only its prefix.
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> end_tokens;  // Besides `eos`.
};

Pipeline read_gguf_pipeline(const json::object& metadata);
// `config` is the folder's config.json.
Pipeline read_folder_pipeline(const std::filesystem::path& folder, const json::object& config);

// A reader's last step: settles which tokens are markers, and makes the model, which must know them.
void finish_pipeline(Pipeline& pipeline, const ModelSettings& settings);

// Makes a control token of each BOS or end token that a file names but lists as ordinary, adds the end tokens that
// are known by their spelling, and tells HTML from markers.
void settle_control_tokens(Pipeline& pipeline);

}  // namespace tickwise
