#include <algorithm>
#include <charconv>
#include <map>

#include "formats/fields.h"
#include "text/tokenizer/bpe.h"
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

Fields bpe_model_of(const Fields& file) {
  const std::string_view version = file.text("version").value_or("1.0");
  if (version != "1.0" && version != "2.0") refuse("version {} of this format is not supported", quote(version));
  std::optional<Fields> model = file.object("model");
  if (!model) refuse("model is missing");
  // The oldest files, such as GPT-2's, give no type.
  const std::string_view type =
      model->find("merges") ? model->text("type").value_or("BPE") : model->required_text("type");
  if (type != "BPE") refuse("the tokenizer model {} is not supported; 'BPE' is", quote(type));
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model->text(key).value_or("").empty()) refuse("{} is not supported", model->name(key));
  }
  return std::move(*model);
}

std::vector<Merge> read_merges(const Fields& model, const Vocabulary& vocabulary) {
  const json::value* list = model.find("merges");
  if (list == nullptr || !list->is_array()) refuse("{} must be an array", model.name("merges"));
  std::vector<Merge> merges;
  for (const json::value& entry : list->get_array()) {
    const auto rank = static_cast<int>(merges.size());
    const json::array* pair = entry.if_array();
    if (entry.is_string()) {
      merges.push_back(find_merge(vocabulary, entry.get_string(), rank));
    } else if (pair != nullptr && pair->size() == 2 && std::ranges::all_of(*pair, &json::value::is_string)) {
      merges.push_back(find_merge(vocabulary, pair->front().get_string(), pair->back().get_string(), rank));
    } else {
      refuse("merge {} must be a string or a pair of strings", rank);
    }
  }
  return merges;
}

class FolderReader {
 public:
  explicit FolderReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Pipeline read(const json::object& config) && {
    constexpr std::string_view kMain = "tokenizer.json";
    constexpr std::string_view kSettings = "tokenizer_config.json";
    const json::object main = read_json_file(folder_ / kMain);
    const json::object settings = optional_file(kSettings);
    in_file(kSettings, settings, &FolderReader::read_configured_tokens);
    in_file(kMain, main, &FolderReader::read_tokenizer);
    // transformers lets tokenizer_config.json override the older special_tokens_map.json.
    in_file("special_tokens_map.json", optional_file("special_tokens_map.json"), &FolderReader::read_spellings);
    in_file(kSettings, settings, &FolderReader::read_spellings);
    in_file("config.json", config, &FolderReader::read_ids);
    in_file("generation_config.json", optional_file("generation_config.json"), &FolderReader::read_ids);
    if (!has_template_ && add_bos_ && pipeline_.bos) pipeline_.prefix = {*pipeline_.bos};
    settle_control_tokens(pipeline_);
    pipeline_.model = make_bpe(pipeline_.vocabulary, bpe_, pipeline_.added);
    return std::move(pipeline_);
  }

 private:
  json::object optional_file(std::string_view name) const {
    std::error_code ignored;
    return std::filesystem::exists(folder_ / name, ignored) ? read_json_file(folder_ / name) : json::object();
  }

  void in_file(std::string_view name, const json::object& content, void (FolderReader::*read_part)(const Fields&)) {
    with_place((folder_ / name).string(), [&] { (this->*read_part)(Fields(content)); });
  }

  // Some models list added tokens only here. Where tokenizer.json has the id too, it wins.
  void read_configured_tokens(const Fields& settings) {
    add_bos_ = settings.flag("add_bos_token").value_or(false);
    for (const auto& [key, value] : object_at(settings, "added_tokens_decoder")) {
      Token id = -1;
      std::from_chars(key.data(), key.data() + key.size(), id);
      if (id < 0 || id >= kMaxVocabularySize || !value.is_object()) refuse("added token {} is not valid", quote(key));
      added_[id] = read_added_token(Fields(value.get_object()), id);
    }
  }

  void read_tokenizer(const Fields& file) {
    const Fields model = bpe_model_of(file);
    for (const Fields& token : objects_in(file, "added_tokens")) {
      const Token id = token.required_integer("id", 0, kMaxVocabularySize - 1);
      added_[id] = read_added_token(token, id);
    }
    read_vocabulary(model);
    has_template_ = read_json_steps(file, pipeline_);
    bpe_ = {.merges = read_merges(model, *pipeline_.vocabulary),
            .ignore_merges = model.flag("ignore_merges").value_or(false),
            .byte_fallback = model.flag("byte_fallback").value_or(false),
            .unknown = pipeline_.vocabulary->find(model.text("unk_token").value_or("")),
            .fuse_unknown = model.flag("fuse_unk").value_or(false)};
  }

  void read_vocabulary(const Fields& model) {
    std::vector<std::string_view> pieces;
    const auto piece_of = [&](std::size_t id) -> std::string_view& {
      if (id >= pieces.size()) pieces.resize(id + 1);
      return pieces[id];
    };
    if (object_at(model, "vocab").empty()) refuse("{} is missing or empty", model.name("vocab"));
    for (const auto& [piece, id] : object_at(model, "vocab")) {
      if (!id.is_int64() || id.get_int64() < 0 || id.get_int64() >= kMaxVocabularySize) {
        refuse("the id of {} must be an integer from 0 to {}", quote(piece), kMaxVocabularySize - 1);
      }
      if (!std::exchange(piece_of(id.get_int64()), piece).empty()) refuse("two tokens have the id {}", id.get_int64());
    }
    for (const auto& [id, token] : added_) {
      piece_of(id) = token.content;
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
    for (const Fields& fields : {config, config.object("text_config").value_or(config)}) {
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
  bool add_bos_ = false;
  bool has_template_ = false;
  BpeSettings bpe_;
  Pipeline pipeline_;
};

}  // namespace

Pipeline read_folder_pipeline(const std::filesystem::path& folder, const json::object& config) {
  return FolderReader(folder).read(config);
}

}  // namespace tickwise
