#include "text/tokenizer/pipeline.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/fields.h"

namespace tickwise {
namespace {

using Range = MarkedText::Range;

std::string word_piece_bytes(std::string_view piece, std::string_view continuation_prefix, bool attaches_punctuation) {
  constexpr std::string_view kAttached[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
  if (piece.starts_with(continuation_prefix)) return std::string(piece.substr(continuation_prefix.size()));
  const auto starts_piece = [&](std::string_view start) { return piece.starts_with(start); };
  const bool attached = piece.empty() || (attaches_punctuation && std::ranges::any_of(kAttached, starts_piece));
  return std::string(attached ? "" : " ").append(piece);
}

std::string piece_bytes(const Decoder& decoder, std::string_view piece, bool is_added) {
  if (decoder.continuation_prefix) {
    return word_piece_bytes(piece, *decoder.continuation_prefix, decoder.attaches_punctuation);
  }
  if (decoder.visible_bytes && !is_added) {
    if (std::optional<std::string> bytes = from_visible_bytes(piece)) return std::move(*bytes);
  }
  if (decoder.byte_fallback) {
    if (const std::optional<char> byte = fallback_byte(piece)) return {*byte};
  }
  if (decoder.space_mark.empty()) return std::string(piece);
  return Normalizer{{Normalizer::Replace{decoder.space_mark, " "}}}.apply({std::string(piece), {}}).text;
}

MarkedText slice(const MarkedText& text, Range part) {
  MarkedText result{text.text.substr(part.begin, part.end - part.begin), {}};
  auto range = std::ranges::upper_bound(text.untrusted, part.begin, {}, &Range::end);
  for (; range != text.untrusted.end() && range->begin < part.end; ++range) {
    result.untrusted.push_back(
        {std::max(range->begin, part.begin) - part.begin, std::min(range->end, part.end) - part.begin});
  }
  return result;
}

// Appends the added tokens in `text`, and has `encode_between` append those of each stretch around them.
template <class Encoder>
void encode_around(const AddedTokenFinder& finder, const MarkedText& text, std::vector<Token>& tokens,
                   const Encoder& encode_between) {
  std::size_t done = 0;
  for (const auto& [range, token] : finder.find_all(text)) {
    if (done < range.begin) encode_between(Range{done, range.begin});
    tokens.push_back(token);
    done = range.end;
  }
  if (done < text.text.size()) encode_between(Range{done, text.text.size()});
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline) : pipeline_(std::move(pipeline)), control_(size()) {
    std::map<Token, std::string> added_pieces;
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : std::exchange(pipeline_.added, {})) {
      control_[token.id] = token.special;
      if (token.normalized) token.content = pipeline_.normalizer.apply({repair_utf8(token.content), {}}).text;
      added_pieces[token.id] = token.content;
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_finder_ = AddedTokenFinder(std::move(raw));
    normalized_finder_ = AddedTokenFinder(std::move(normalized));
    for (Token token = 0; token < size(); ++token) {
      const auto added = added_pieces.find(token);
      const bool is_added = added != added_pieces.end();
      const std::string_view piece = is_added ? added->second : pipeline_.vocabulary->piece(token);
      bytes_.push_back(piece_bytes(pipeline_.decoder, piece, is_added));
      // A space mark in a piece also stands for itself, which is longer than a space.
      max_token_bytes_ = std::max(max_token_bytes_, (pipeline_.decoder.visible_bytes ? bytes_[token] : piece).size());
    }
    max_token_bytes_ *= pipeline_.normalizer.max_shrinkage();
  }

  std::vector<Token> encode(const MarkedText& text, bool add_special_tokens) const override {
    std::vector<Token> tokens;
    const MarkedText valid = with_valid_utf8(text);
    encode_around(raw_finder_, valid, tokens, [&](Range stretch) {
      const MarkedText normal = pipeline_.normalizer.apply(slice(valid, stretch));
      encode_around(normalized_finder_, normal, tokens, [&](Range part) {
        const std::string_view plain = std::string_view(normal.text).substr(part.begin, part.end - part.begin);
        pipeline_.model->encode(pipeline_.pre_tokenizer.apply(plain, stretch.begin == 0 && part.begin == 0), tokens);
      });
    });
    const std::vector<Token>& prefix = pipeline_.enclosure.prefix;
    if (add_special_tokens && std::ranges::mismatch(prefix, tokens).in1 != prefix.end()) {
      tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
    }
    return tokens;
  }

  const Enclosure& enclosure() const override { return pipeline_.enclosure; }

  std::string decode(std::span<const Token> tokens) const override {
    std::string text;
    for (const Token token : tokens) {
      if (token < 0 || token >= size()) refuse("token {} is outside the vocabulary of {} tokens", token, size());
      text += bytes_[token];
    }
    if (strips_leading_space() && text.starts_with(' ')) text.erase(0, 1);
    return repair_utf8(text);
  }

  std::string_view bytes(Token token) const override { return bytes_[token]; }
  bool is_control(Token token) const override { return token >= 0 && token < size() && control_[token]; }
  bool strips_leading_space() const override { return pipeline_.decoder.strips_leading_space; }
  int size() const override { return pipeline_.vocabulary->size(); }
  std::size_t max_token_bytes() const override { return max_token_bytes_; }
  std::string_view bos_text() const override { return pipeline_.vocabulary->piece(pipeline_.bos.value_or(-1)); }
  std::string_view eos_text() const override { return pipeline_.vocabulary->piece(pipeline_.eos.value_or(-1)); }
  std::span<const Token> end_tokens() const override { return pipeline_.end_tokens; }

 private:
  Pipeline pipeline_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
  TokenStrings bytes_;
  std::vector<bool> control_;
  std::size_t max_token_bytes_ = 4;  // The unknown token stands for a character.
};

}  // namespace

void finish_pipeline(Pipeline& pipeline, const ModelSettings& settings) {
  settle_control_tokens(pipeline);
  ModelVocabulary vocabulary{pipeline.vocabulary, std::vector<bool>(pipeline.vocabulary->size())};
  for (const AddedToken& token : pipeline.added) vocabulary.markers[token.id] = token.is_marker();
  pipeline.model = std::visit([&](const auto& chosen) { return make_word_model(chosen, vocabulary); }, settings);
}

std::unique_ptr<Tokenizer> load_tokenizer(const ModelFiles& files) {
  if (files.format == ModelFormat::HuggingFace) {
    return std::make_unique<PipelineTokenizer>(read_folder_pipeline(files.path, files.metadata));
  }
  return std::make_unique<PipelineTokenizer>(
      with_place(files.path.string(), [&] { return read_gguf_pipeline(files.metadata); }));
}

}  // namespace tickwise
