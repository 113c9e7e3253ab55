#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "formats/fields.h"
#include "text/tokenizer/gguf_presets.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {
namespace {

// GGUF's token types, which are SentencePiece's.
enum TokenType : std::uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };

// The converter marks the pieces that start a word, where BERT marks those that go on with one.
std::string in_bert_spelling(std::string_view piece, bool is_control) {
  if (piece.starts_with(kSpaceMark)) return std::string(piece.substr(kSpaceMark.size()));
  // Older converters also left "[unused0]" and the like unmarked.
  const bool is_bracketed = piece.size() > 2 && piece.starts_with('[') && piece.ends_with(']');
  return std::string(is_control || is_bracketed ? "" : kBertContinuation).append(piece);
}

class GgufReader {
 public:
  explicit GgufReader(const json::object& metadata)
      : architecture_(Fields(metadata).text("general.architecture").value_or("")),
        fields_(metadata, "tokenizer.ggml.") {}

  Pipeline read() && {
    const std::string_view name = fields_.required_text("model");
    const ModelReader read_model = reader_of(name);
    read_vocabulary(name == "bert");
    pipeline_.bos = token("bos_token_id");
    pipeline_.eos = token("eos_token_id");
    for (const std::string_view key : {"eot_token_id", "eom_token_id"}) {
      if (const std::optional<Token> end = token(key)) pipeline_.end_tokens.push_back(*end);
    }
    if (fields_.flag("normalizer.nfc").value_or(false)) normalize_with_nfc();
    finish_pipeline(pipeline_, (this->*read_model)());
    return std::move(pipeline_);
  }

 private:
  // Sets all the steps of one value of tokenizer.ggml.model.
  using ModelReader = ModelSettings (GgufReader::*)();

  static ModelReader reader_of(std::string_view model) {
    if (model == "bert") return &GgufReader::read_word_piece;
    if (model == "gemma4") return &GgufReader::read_gemma4;
    if (model == "gpt2") return &GgufReader::read_byte_level;
    if (model == "llama") return &GgufReader::read_sentencepiece;
    if (model == "t5") return &GgufReader::read_unigram;
    refuse("the tokenizer model {} is not supported (supported: bert, gemma4, gpt2, llama, t5)", quote(model));
  }

  const Vocabulary& vocabulary() const { return *pipeline_.vocabulary; }

  std::vector<std::string_view> required_texts(std::string_view key) const {
    std::optional<std::vector<std::string_view>> texts = fields_.texts(key);
    if (!texts) refuse("{} is missing", fields_.name(key));
    return std::move(*texts);
  }

  std::optional<Token> token(std::string_view key) const {
    // Some converters write -1 for "none", as a signed or an unsigned number.
    const json::value* value = fields_.find(key);
    if (value != nullptr && (*value == -1 || *value == UINT32_MAX)) return std::nullopt;
    return fields_.integer(key, 0, vocabulary().size() - 1);
  }

  void read_vocabulary(bool is_bert) {
    std::vector<std::string_view> pieces = required_texts("tokens");
    types_ = fields_.counts("token_type").value_or(std::vector<std::int64_t>(pieces.size(), kNormal));
    if (types_.size() != pieces.size()) refuse("{} must have one entry per token", fields_.name("token_type"));
    std::vector<std::string> respelled(is_bert ? pieces.size() : 0);
    for (std::size_t id = 0; id < respelled.size(); ++id) {
      respelled[id] = in_bert_spelling(pieces[id], types_[id] == kControl);
      pieces[id] = respelled[id];
    }
    pipeline_.vocabulary = std::make_shared<Vocabulary>(pieces);
    for (Token id = 0; id < vocabulary().size(); ++id) {
      if (types_[id] != kUnknown && types_[id] != kControl && types_[id] != kUserDefined) continue;
      pipeline_.added.push_back(
          {.id = id, .content = std::string(vocabulary().piece(id)), .special = types_[id] != kUserDefined});
    }
  }

  // The arguments say what such a model wants, for a file that does not.
  void read_enclosure(bool adds_bos, bool adds_eos = false) {
    if (pipeline_.bos && fields_.flag("add_bos_token").value_or(adds_bos))
      pipeline_.enclosure.prefix = {*pipeline_.bos};
    if (pipeline_.eos && fields_.flag("add_eos_token").value_or(adds_eos))
      pipeline_.enclosure.suffix = {*pipeline_.eos};
    pipeline_.enclosure.separator = pipeline_.enclosure.suffix;
    // RoBERTa's first text ends like any other, and a separator follows.
    if (pipeline_.eos && fields_.flag("add_sep_token").value_or(adds_eos)) {
      pipeline_.enclosure.separator.push_back(token("seperator_token_id").value_or(*pipeline_.eos));
    }
  }

  // It comes before any other step.
  void normalize_with_nfc() { pipeline_.normalizer.steps = {Normalizer::UnicodeForm{}}; }

  std::string_view preset_name() const {
    if (const std::optional<std::string_view> name = fields_.text("pre")) return *name;
    if (architecture_ == "gpt2" || architecture_ == "phi2") return "gpt-2";
    write_log(LogLevel::Warning, "{} is missing, so text may be split wrongly; convert the model again",
              fields_.name("pre"));
    return "default";
  }

  ModelSettings read_byte_level() {
    const GgufPreset& preset = find_gguf_preset(preset_name());
    if (preset.nfc) normalize_with_nfc();
    for (const std::string& pattern : preset.patterns) {
      pipeline_.pre_tokenizer.steps.emplace_back(PreTokenizer::Split{Regex(pattern)});
    }
    pipeline_.pre_tokenizer.steps.emplace_back(PreTokenizer::VisibleBytes{});
    pipeline_.decoder.visible_bytes = true;
    read_enclosure(preset.adds_bos);
    return BpeSettings{.merges = listed_merges(), .ignore_merges = preset.ignore_merges};
  }

  // BPE over a whole text whose spaces are marks, which falls back to bytes.
  BpeSettings bpe_with_space_marks(std::vector<Merge> merges, bool usually_adds_space) {
    const std::string mark(kSpaceMark);
    // Newer conversions say so where tokenizer.json has a Metaspace step, as Mixtral's does.
    const std::optional<std::string_view> scheme = fields_.text("metaspace.prepend_scheme");
    const bool space_prefix = fields_.flag("add_space_prefix").value_or(usually_adds_space) && scheme != "never";
    if (scheme) {
      pipeline_.pre_tokenizer.mark_spaces(mark, space_prefix ? *scheme : "never");
    } else {
      if (space_prefix) pipeline_.normalizer.steps.emplace_back(Normalizer::Prepend{mark});
      pipeline_.normalizer.steps.emplace_back(Normalizer::Replace{" ", mark});
    }
    pipeline_.decoder = {.byte_fallback = true, .space_mark = mark, .strips_leading_space = space_prefix};
    return {
        .merges = std::move(merges), .byte_fallback = true, .unknown = token("unknown_token_id"), .fuse_unknown = true};
  }

  ModelSettings read_sentencepiece() {
    // GGUF has no place for the flag, which Phi-3's tokenizer.json sets on all its added tokens but three.
    if (architecture_ == "phi3") {
      for (AddedToken& added : pipeline_.added) {
        added.rstrip = added.content != "<unk>" && added.content != "<s>" && added.content != "<|endoftext|>";
      }
    }
    read_enclosure(true);
    return bpe_with_space_marks(merges_from_scores(vocabulary(), scored_pieces()), true);
  }

  ModelSettings read_gemma4() {
    read_enclosure(true);
    // The model cannot do without it, although the first conversions say so.
    if (pipeline_.bos) pipeline_.enclosure.prefix = {*pipeline_.bos};
    return bpe_with_space_marks(listed_merges(), false);
  }

  ModelSettings read_word_piece() {
    const bool lowercase = fields_.flag("normalizer.lowercase").value_or(true);
    pipeline_.normalizer.add(
        {.strip_accents = fields_.flag("normalizer.strip_accents").value_or(lowercase), .lowercase = lowercase});
    pipeline_.pre_tokenizer.split_at_white_space();
    pipeline_.pre_tokenizer.isolate_punctuation();
    pipeline_.decoder = {.strips_leading_space = true,
                         .continuation_prefix = std::string(kBertContinuation),
                         .attaches_punctuation = true};
    const auto token_or = [&](std::string_view key, std::string_view spelling) {
      const std::optional<Token> id = token(key);
      return id ? *id : vocabulary().require(spelling);
    };
    pipeline_.enclosure.prefix = {pipeline_.bos ? *pipeline_.bos : token_or("cls_token_id", "[CLS]")};
    pipeline_.enclosure.suffix = {token_or("seperator_token_id", "[SEP]")};  // GGUF spells it so.
    pipeline_.enclosure.separator = pipeline_.enclosure.suffix;
    pipeline_.enclosure.types_second_text = true;
    return WordPieceSettings{.unknown = token_or("unknown_token_id", "[UNK]")};
  }

  ModelSettings read_unigram() {
    if (const std::string map = bytes("precompiled_charsmap"); !map.empty()) {
      pipeline_.normalizer.steps.emplace_back(CharacterMap(map));
    }
    const std::string mark(kSpaceMark);
    PreTokenizer& pre_tokenizer = pipeline_.pre_tokenizer;
    const bool merges_spaces = fields_.flag("remove_extra_whitespaces").value_or(false);
    const bool space_prefix = merges_spaces || fields_.flag("add_space_prefix").value_or(false);
    if (merges_spaces) pre_tokenizer.split_at_white_space();
    pre_tokenizer.mark_spaces(mark, space_prefix ? "always" : "never");
    pre_tokenizer.split_before(mark);
    pipeline_.decoder = {.byte_fallback = true, .space_mark = mark, .strips_leading_space = space_prefix};
    read_enclosure(false, true);
    return UnigramSettings{.pieces = scored_pieces(), .byte_fallback = true, .unknown = token("unknown_token_id")};
  }

  // Of an array of signed or unsigned bytes. None if the key is absent.
  std::string bytes(std::string_view key) const {
    const json::value* value = fields_.find(key);
    if (value == nullptr) return {};
    if (!value->is_array() || !std::ranges::all_of(value->get_array(), &json::value::is_int64)) {
      refuse("{} must be an array of bytes", fields_.name(key));
    }
    std::string result;
    for (const json::value& byte : value->get_array()) result += static_cast<char>(byte.get_int64());
    return result;
  }

  std::vector<Merge> listed_merges() const {
    std::vector<Merge> merges;
    for (const std::string_view line : required_texts("merges")) {
      merges.push_back(find_merge(vocabulary(), line, static_cast<int>(merges.size())));
    }
    return merges;
  }

  std::vector<ScoredPiece> scored_pieces() const {
    const json::value* value = fields_.find("scores");
    const json::array* scores = value == nullptr ? nullptr : value->if_array();
    if (scores == nullptr || std::ssize(*scores) != vocabulary().size()) {
      refuse("{} must have one entry per token", fields_.name("scores"));
    }
    std::vector<ScoredPiece> pieces;
    for (Token id = 0; id < vocabulary().size(); ++id) {
      const double score = (*scores)[id].is_number() ? (*scores)[id].to_number<double>() : NAN;
      if (std::isnan(score)) refuse("{} has no number for token {}", fields_.name("scores"), id);
      if (types_[id] == kNormal) pieces.push_back({id, score});
    }
    return pieces;
  }

  std::string_view architecture_;
  Fields fields_;
  std::vector<std::int64_t> types_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline read_gguf_pipeline(const json::object& metadata) {
  return GgufReader(metadata).read();
}

}  // namespace tickwise
