#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "formats/fields.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/gguf_presets.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {
namespace {

// GGUF's token types, which are SentencePiece's.
enum TokenType : std::uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };

class GgufReader {
 public:
  explicit GgufReader(const json::object& metadata) : general_(metadata), fields_(metadata, "tokenizer.ggml.") {}

  Pipeline read() && {
    const std::string_view model = fields_.required_text("model");
    if (model != "gpt2" && model != "llama") {
      refuse("the tokenizer model {} is not supported; 'gpt2' and 'llama' are", quote(model));
    }
    pipeline_.vocabulary = std::make_shared<Vocabulary>(required_texts("tokens"));
    read_types();
    pipeline_.bos = token("bos_token_id");
    pipeline_.eos = token("eos_token_id");
    for (const std::string_view key : {"eot_token_id", "eom_token_id"}) {
      if (const std::optional<Token> end = token(key)) pipeline_.end_tokens.push_back(*end);
    }
    const bool usually_adds_bos = model == "gpt2" ? read_byte_level() : read_sentencepiece();
    if (pipeline_.bos && fields_.flag("add_bos_token").value_or(usually_adds_bos)) pipeline_.prefix = {*pipeline_.bos};
    settle_control_tokens(pipeline_);
    pipeline_.model = make_bpe(pipeline_.vocabulary, bpe_, pipeline_.added);
    return std::move(pipeline_);
  }

 private:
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

  void read_types() {
    types_ = fields_.counts("token_type").value_or(std::vector<std::int64_t>(vocabulary().size(), kNormal));
    if (std::ssize(types_) != vocabulary().size())
      refuse("{} must have one entry per token", fields_.name("token_type"));
    for (Token id = 0; id < vocabulary().size(); ++id) {
      if (types_[id] != kUnknown && types_[id] != kControl && types_[id] != kUserDefined) continue;
      pipeline_.added.push_back(
          {.id = id, .content = std::string(vocabulary().piece(id)), .special = types_[id] != kUserDefined});
    }
  }

  // Both return whether such a model wants a BOS, for a file that does not say.
  bool read_byte_level() {
    const std::optional<std::string_view> name = fields_.text("pre");
    if (!name)
      write_log(LogLevel::Warning, "{} is missing, so text may be split wrongly; convert the model again",
                fields_.name("pre"));
    const GgufPreset& preset = find_gguf_preset(name.value_or("default"));
    if (preset.nfc) pipeline_.normalizer.steps.emplace_back(Normalizer::Compose{});
    for (const std::string& pattern : preset.patterns) {
      pipeline_.pre_tokenizer.steps.emplace_back(PreTokenizer::Split{Regex(pattern)});
    }
    pipeline_.pre_tokenizer.steps.emplace_back(PreTokenizer::VisibleBytes{});
    pipeline_.decoder.visible_bytes = true;
    bpe_.ignore_merges = preset.ignore_merges;
    for (const std::string_view line : required_texts("merges")) {
      bpe_.merges.push_back(find_merge(vocabulary(), line, static_cast<int>(bpe_.merges.size())));
    }
    return preset.adds_bos;
  }

  bool read_sentencepiece() {
    const std::string mark(kSpaceMark);
    const bool space_prefix = fields_.flag("add_space_prefix").value_or(true);
    if (space_prefix) pipeline_.normalizer.steps.emplace_back(Normalizer::Prepend{mark});
    pipeline_.normalizer.steps.emplace_back(Normalizer::Replace{" ", mark});
    pipeline_.decoder = {.byte_fallback = true, .space_mark = mark, .strips_leading_space = space_prefix};
    bpe_ = {.merges = merges_from_scores(vocabulary(), scored_pieces()),
            .byte_fallback = true,
            .unknown = token("unknown_token_id"),
            .fuse_unknown = true};
    // GGUF has no place for the flag, which Phi-3's tokenizer.json sets on all its added tokens but three.
    if (general_.text("general.architecture") == "phi3") {
      for (AddedToken& added : pipeline_.added) {
        added.rstrip = added.content != "<unk>" && added.content != "<s>" && added.content != "<|endoftext|>";
      }
    }
    return true;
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

  Fields general_;
  Fields fields_;
  std::vector<std::int64_t> types_;
  BpeSettings bpe_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline read_gguf_pipeline(const json::object& metadata) {
  return GgufReader(metadata).read();
}

}  // namespace tickwise
