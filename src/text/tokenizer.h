#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_files.h"
#include "text/marked_text.h"
#include "tickwise/token.h"

namespace tickwise {

// What a model's files put round a text that nothing will continue, or round two: prefix, A, separator, B, suffix.
struct Enclosure {
  std::vector<Token> prefix;  // BOS, [CLS] or nothing.
  std::vector<Token> separator;
  std::vector<Token> suffix;
  bool types_second_text = false;  // B and the suffix have token type 1.
};

// Immutable, so any number of threads may use one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Markers, such as <|im_end|> and </think>, are recognised only where they lie wholly outside the untrusted ranges.
  // The ranges change nothing else. Bytes that form no character are read as U+FFFD.
  // With `add_special_tokens`, a model that wants a BOS gets one unless the text already starts with it.
  virtual std::vector<Token> encode(const MarkedText& text, bool add_special_tokens) const = 0;

  // What the model's files put round a text that nothing will continue, such as [CLS] and [SEP].
  virtual const Enclosure& enclosure() const = 0;

  // The inverse of encode, control tokens included, as valid UTF-8. Refuses an id outside the vocabulary.
  virtual std::string decode(std::span<const Token> tokens) const = 0;

  // What a token adds to a text in its middle. Empty for an id past size(): models pad their output rows.
  virtual std::string_view bytes(Token token) const = 0;

  // Whether a token is a marker such as <|im_end|>, which generated text leaves out.
  virtual bool is_control(Token token) const = 0;

  // Whether decoding drops one space at the start of a text, as SentencePiece does.
  virtual bool strips_leading_space() const = 0;

  virtual int size() const = 0;
  // No token stands for more bytes of input than this, which lets a prompt that is far too long be refused unread.
  // Input that the tokenizer drops or does not know, such as the white space that Phi-3's markers take, is not counted.
  virtual std::size_t max_token_bytes() const = 0;
  // Their spellings, for chat templates. Empty when the model has none.
  virtual std::string_view bos_text() const = 0;
  virtual std::string_view eos_text() const = 0;
  // Every token that any of the model's files names as an end of text or of a turn.
  virtual std::span<const Token> end_tokens() const = 0;
};

// From GGUF metadata, or from a folder's tokenizer.json and its companions.
std::unique_ptr<Tokenizer> load_tokenizer(const ModelFiles& files);

}  // namespace tickwise
