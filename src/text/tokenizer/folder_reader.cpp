#include <algorithm>
#include <charconv>
#include <climits>
#include <map>

#include "base/log.h"
#include "formats/fields.h"
#include "text/tokenizer/json_model.h"
#include "text/tokenizer/json_steps.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {
namespace {

AddedToken read_added_token(const Fields& fields, Token id) {
  const bool special = fields.flag("special").value_or(false);
  return {.id = id,
          .content = std::string(fields.required_text("content")),
          .special = special,
          .normalized = fields.flag("normalized").value_or(!special),
          .lstrip = fields.flag("lstrip").value_or(false),
          .rstrip = fields.flag("rstrip").value_or(false),
          .single_word = fields.flag("single_word").value_or(false)};
}

const json::object& object_at(const Fields& fields, std::string_view key) {
  static const json::object empty;
  return fields.object(key) ? fields.find(key)->get_object() : empty;
}

// A model that also sees images keeps the text model's settings in a part of its config.
Fields text_config(const Fields& config) {
  return config.object("text_config").value_or(config);
}

class FolderReader {
 public:
  explicit FolderReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Pipeline read(const json::object& config) && {
    constexpr std::string_view kSettings = "tokenizer_config.json";
    const json::object settings = optional_file(kSettings);
    in_file("config.json", config, &FolderReader::read_model_config);
    in_file(kSettings, settings, &FolderReader::read_settings);
    if (has_file("tokenizer.json") || !has_file("merges.txt")) {
      in_file("tokenizer.json", read_json_file(folder_ / "tokenizer.json"), &FolderReader::read_tokenizer);
    } else {
      read_without_tokenizer_json();
    }
    // transformers lets tokenizer_config.json override the older special_tokens_map.json.
    in_file("special_tokens_map.json", optional_file("special_tokens_map.json"), &FolderReader::read_spellings);
    in_file(kSettings, settings, &FolderReader::read_spellings);
    in_file("config.json", config, &FolderReader::read_ids);
    in_file("generation_config.json", optional_file("generation_config.json"), &FolderReader::read_ids);
    // Gemma cannot do without its BOS, although some of its files leave it to the chat template.
    const bool needs_bos = class_.starts_with("GemmaTokenizer") && add_bos_.value_or(true);
    const bool adds_bos = needs_bos || (!has_template_ && add_bos_.value_or(false));
    if (adds_bos && pipeline_.enclosure.prefix.empty() && pipeline_.bos) pipeline_.enclosure.prefix = {*pipeline_.bos};
    if (!has_template_ && add_eos_ && pipeline_.eos) pipeline_.enclosure.suffix = {*pipeline_.eos};
    with_place(folder_.string(), [&] { finish_pipeline(pipeline_, model_); });
    return std::move(pipeline_);
  }

 private:
  bool has_file(std::string_view name) const {
    std::error_code ignored;
    return std::filesystem::exists(folder_ / name, ignored);
  }

  json::object optional_file(std::string_view name) const {
    return has_file(name) ? read_json_file(folder_ / name) : json::object();
  }

  void in_file(std::string_view name, const json::object& content, void (FolderReader::*read_part)(const Fields&)) {
    with_place((folder_ / name).string(), [&] { (this->*read_part)(Fields(content)); });
  }

  void read_model_config(const Fields& config) {
    model_rows_ = text_config(config).integer("vocab_size", 1, INT_MAX).value_or(INT_MAX);
    if (config.text("model_type") == "gpt2") class_ = "GPT2Tokenizer";
  }

  void read_settings(const Fields& settings) {
    class_ = settings.text("tokenizer_class").value_or(class_);
    add_bos_ = settings.flag("add_bos_token");
    add_eos_ = settings.flag("add_eos_token").value_or(false);
    add_prefix_space_ = settings.flag("add_prefix_space").value_or(false);
    // Some models list added tokens only here. Where tokenizer.json has the id too, it wins.
    for (const auto& [key, value] : object_at(settings, "added_tokens_decoder")) {
      Token id = -1;
      std::from_chars(key.data(), key.data() + key.size(), id);
      if (id < 0 || id >= kMaxVocabularySize || !value.is_object()) refuse("added token {} is not valid", quote(key));
      added_[id] = read_added_token(Fields(value.get_object()), id);
    }
  }

  // vocab.json and merges.txt do not say how text is split, so the tokenizer's class must.
  void read_without_tokenizer_json() {
    if (!class_.starts_with("GPT2Tokenizer") && !class_.starts_with("CodeGenTokenizer")) {
      refuse("{}: tokenizer.json is missing; only GPT-2's and Phi-2's tokenizers can do without it", folder_.string());
    }
    const json::object ids = optional_file("added_tokens.json");
    with_place((folder_ / "added_tokens.json").string(), [&] {
      for (const auto& entry : ids) {
        const Token id = Fields(ids).required_integer(entry.key(), 0, kMaxVocabularySize - 1);
        added_.try_emplace(id, AddedToken{.id = id, .content = entry.key()});
      }
    });
    in_file("vocab.json", read_gpt2_files(folder_, add_prefix_space_), &FolderReader::read_tokenizer);
  }

  void read_tokenizer(const Fields& file) {
    const JsonModel model(file);
    for (const Fields& token : objects_in(file, "added_tokens")) {
      const Token id = token.required_integer("id", 0, kMaxVocabularySize - 1);
      added_[id] = read_added_token(token, id);
    }
    make_vocabulary(model.pieces());
    has_template_ = read_json_steps(file, pipeline_);
    model_ = model.settings(*pipeline_.vocabulary);
  }

  void make_vocabulary(std::vector<std::string_view> pieces) {
    // Gemma 3 1B shares its tokenizer with the models that see images, but has no row for their token.
    const auto rowless = added_.lower_bound(std::max(model_rows_, static_cast<int>(pieces.size())));
    if (rowless != added_.end()) {
      write_log(LogLevel::Warning,
                "{}: the added tokens from {} on are read as text, as the model has no rows for them", folder_.string(),
                quote(rowless->second.content));
      added_.erase(rowless, added_.end());
    }
    for (const auto& [id, token] : added_) {
      if (id >= std::ssize(pieces)) pieces.resize(id + 1);
      pieces[id] = token.content;
      pipeline_.added.push_back(token);
    }
    pipeline_.vocabulary = std::make_shared<Vocabulary>(pieces);
  }

  void read_spellings(const Fields& settings) {
    const auto token = [&](std::string_view key) -> std::optional<Token> {
      const json::value* value = settings.find(key);
      if (value == nullptr) return std::nullopt;
      return pipeline_.vocabulary->find(value->is_object() ? settings.object(key)->required_text("content")
                                                           : settings.required_text(key));
    };
    if (const std::optional<Token> bos = token("bos_token")) pipeline_.bos = bos;
    if (const std::optional<Token> eos = token("eos_token")) {
      pipeline_.eos = eos;
      pipeline_.end_tokens.push_back(*eos);
    }
  }

  // Not the BOS: configs often keep a default there although the tokenizer has none.
  void read_ids(const Fields& config) {
    for (const Fields& fields : {config, text_config(config)}) {
      const json::value* value = fields.find("eos_token_id");
      if (value == nullptr) continue;
      for (const json::value& id : value->is_array() ? std::span(value->get_array()) : std::span(value, 1)) {
        if (!id.is_int64()) refuse("{} must be an integer or an array of them", fields.name("eos_token_id"));
        if (id.get_int64() < 0 || id.get_int64() >= pipeline_.vocabulary->size()) continue;
        pipeline_.end_tokens.push_back(static_cast<Token>(id.get_int64()));
        if (!pipeline_.eos) pipeline_.eos = pipeline_.end_tokens.back();
      }
    }
  }

  std::filesystem::path folder_;
  std::map<Token, AddedToken> added_;
  int model_rows_ = 0;
  std::string class_;  // As transformers names it.
  std::optional<bool> add_bos_;
  bool add_eos_ = false;
  bool add_prefix_space_ = false;
  bool has_template_ = false;
  ModelSettings model_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline read_folder_pipeline(const std::filesystem::path& folder, const json::object& config) {
  return FolderReader(folder).read(config);
}

}  // namespace tickwise
