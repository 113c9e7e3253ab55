#include "text/tokenizer/json_model.h"

#include <algorithm>
#include <climits>
#include <sstream>

#include "base/files.h"

namespace tickwise {
namespace {

Fields model_of(const Fields& file) {
  const std::string_view version = file.text("version").value_or("1.0");
  if (version != "1.0" && version != "2.0") refuse("version {} of this format is not supported", quote(version));
  std::optional<Fields> model = file.object("model");
  if (!model) refuse("model is missing");
  return std::move(*model);
}

std::string_view type_of(const Fields& model) {
  // The oldest files, such as GPT-2's, BERT's and XLM-RoBERTa's, give no type.
  if (model.find("type") == nullptr) {
    if (model.find("merges") != nullptr) return "BPE";
    if (model.find("max_input_chars_per_word") != nullptr) return "WordPiece";
    if (model.find("unk_id") != nullptr) return "Unigram";
  }
  return model.required_text("type");
}

const json::array& array_at(const Fields& model, std::string_view key) {
  const json::value* list = model.find(key);
  if (list == nullptr || !list->is_array()) refuse("{} must be an array", model.name(key));
  return list->get_array();
}

std::vector<std::string_view> pieces_with_ids(const Fields& model) {
  if (!model.object("vocab")) refuse("{} is missing", model.name("vocab"));
  std::vector<std::string_view> pieces;
  for (const auto& [piece, value] : model.find("vocab")->get_object()) {
    const std::int64_t id = value.is_int64() ? value.get_int64() : -1;
    if (id < 0 || id >= kMaxVocabularySize) {
      refuse("the id of {} must be an integer from 0 to {}", quote(piece), kMaxVocabularySize - 1);
    }
    if (id >= std::ssize(pieces)) pieces.resize(id + 1);
    if (!std::exchange(pieces[id], piece).empty()) refuse("two tokens have the id {}", id);
  }
  return pieces;
}

std::vector<std::string_view> pieces_with_scores(const Fields& model) {
  std::vector<std::string_view> pieces;
  for (const json::value& entry : array_at(model, "vocab")) {
    const json::array* pair = entry.if_array();
    if (pair == nullptr || pair->size() != 2 || !pair->front().is_string() || !pair->back().is_number()) {
      refuse("token {} must be a piece and a score", pieces.size());
    }
    pieces.emplace_back(pair->front().get_string());
  }
  return pieces;
}

std::vector<Merge> read_merges(const Fields& model, const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  for (const json::value& entry : array_at(model, "merges")) {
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

BpeSettings read_bpe(const Fields& model, const Vocabulary& vocabulary) {
  return {.merges = read_merges(model, vocabulary),
          .ignore_merges = model.flag("ignore_merges").value_or(false),
          .byte_fallback = model.flag("byte_fallback").value_or(false),
          .unknown = vocabulary.find(model.text("unk_token").value_or("")),
          .fuse_unknown = model.flag("fuse_unk").value_or(false)};
}

WordPieceSettings read_word_piece(const Fields& model, const Vocabulary& vocabulary) {
  return {.unknown = vocabulary.require(model.required_text("unk_token")),
          .continuation_prefix = std::string(model.required_text("continuing_subword_prefix")),
          .max_word_characters = model.required_integer("max_input_chars_per_word", 0, INT_MAX)};
}

UnigramSettings read_unigram(const Fields& model) {
  UnigramSettings settings{.byte_fallback = model.flag("byte_fallback").value_or(false)};
  for (const json::value& entry : array_at(model, "vocab")) {
    settings.pieces.push_back({static_cast<Token>(settings.pieces.size()), entry.at(1).to_number<double>()});
  }
  settings.unknown = model.integer("unk_id", 0, static_cast<int>(settings.pieces.size()) - 1);
  return settings;
}

}  // namespace

JsonModel::JsonModel(const Fields& file) : model_(model_of(file)), type_(type_of(model_)) {
  if (type_ == "WordPiece" || type_ == "Unigram") return;
  if (type_ != "BPE")
    refuse("the tokenizer model {} is not supported (supported: BPE, Unigram, WordPiece)", quote(type_));
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model_.text(key).value_or("").empty()) refuse("{} is not supported", model_.name(key));
  }
}

std::vector<std::string_view> JsonModel::pieces() const {
  std::vector<std::string_view> pieces = type_ == "Unigram" ? pieces_with_scores(model_) : pieces_with_ids(model_);
  if (pieces.empty()) refuse("{} is empty", model_.name("vocab"));
  return pieces;
}

ModelSettings JsonModel::settings(const Vocabulary& vocabulary) const {
  if (type_ == "Unigram") return read_unigram(model_);
  if (type_ == "WordPiece") return read_word_piece(model_, vocabulary);
  return read_bpe(model_, vocabulary);
}

json::object read_gpt2_files(const std::filesystem::path& folder, bool add_prefix_space) {
  json::array merges;
  std::istringstream lines(read_text_file(folder / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) merges.emplace_back(line);
  }
  json::object file;
  file["model"] = {{"vocab", read_json_file(folder / "vocab.json")}, {"merges", std::move(merges)}};
  file["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}};
  return file;
}

}  // namespace tickwise
