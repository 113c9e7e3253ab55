#include "models/purpose.h"

#include <algorithm>
#include <cctype>
#include <climits>

#include "formats/fields.h"
#include "models/checkpoint.h"

namespace tickwise {
namespace {

// What a model's files say, before the user's overrides.
struct Declared {
  std::optional<Task> task;
  std::optional<Pooling> pooling;
};

Declared declared_in_gguf(const ModelFiles& files, bool is_encoder) {
  constexpr Pooling kPoolings[] = {Pooling::None, Pooling::Mean, Pooling::Cls, Pooling::Last};
  constexpr int kRank = 4;
  for (const char* dense : {"dense_2.weight", "dense_3.weight"}) {
    if (files.has_tensor(dense)) refuse("tensor {} is of a Dense module, which is not supported", quote(dense));
  }
  const std::optional<int> type =
      Fields(files.metadata, architecture_of(files) + ".").integer("pooling_type", 0, kRank);
  if (type == kRank) return {Task::Rerank};
  const bool has_classifier = files.has_tensor("cls.output.weight") || files.has_tensor("cls.weight");
  if (has_classifier && !is_encoder) refuse("a classifier is supported only where pooling_type is {} (rank)", kRank);
  if (type > 0) return {Task::Embed, kPoolings[*type]};
  // The converter gives a cross-encoder no pooling type.
  if (has_classifier) return {Task::Rerank};
  return type && is_encoder ? Declared{Task::Embed, Pooling::None} : Declared{};
}

bool is_classifier(const ModelFiles& files) {
  const auto classes = Fields(files.metadata).texts("architectures");
  return classes && !classes->empty() && classes->front().ends_with("ForSequenceClassification");
}

// As first published, Qwen3-Reranker differs from a chat model only by its name.
bool is_named_qwen3_reranker(const ModelFiles& files) {
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::absolute(files.path / "", ignored).lexically_normal().parent_path();
  if (folder.parent_path().filename() == "snapshots") folder = folder.parent_path().parent_path();  // The hub's cache.
  std::string name = folder.filename();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return architecture_of(files) == "qwen3" && name.find("qwen3-reranker") != std::string::npos;
}

AnswerTokens answers_in_vocabulary(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  const json::object tokenizer = read_json_file(path);
  return with_place(path.string(), [&] {
    const std::optional<Fields> model = Fields(tokenizer).object("model");
    const std::optional<Fields> ids = model ? model->object("vocab") : std::nullopt;
    if (!ids || ids->find("yes") == nullptr || ids->find("no") == nullptr) {
      refuse("to rerank, the vocabulary must have the tokens 'yes' and 'no'");
    }
    return AnswerTokens{ids->required_integer("yes", 0, INT_MAX), ids->required_integer("no", 0, INT_MAX)};
  });
}

Purpose settle(const Declared& declared, bool is_encoder, std::optional<Task> task, std::optional<Pooling> pooling) {
  const Task own = declared.task.value_or(is_encoder ? Task::Embed : Task::Generate);
  Purpose purpose{task.value_or(pooling ? Task::Embed : own)};
  if (!is_encoder)
    purpose.pooling = Pooling::Last;
  else
    purpose.pooling = purpose.task == Task::Rerank ? Pooling::Cls : Pooling::Mean;
  if (purpose.task == Task::Embed) purpose.pooling = pooling.value_or(declared.pooling.value_or(purpose.pooling));
  return purpose;
}

Purpose purpose_of_folder(const ModelFiles& files, bool is_encoder, std::optional<Task> task,
                          std::optional<Pooling> pooling) {
  const SentenceModules modules = read_sentence_modules(files.path);
  Declared declared;
  if (modules.pooling) {
    // An override also stands in for a pooling that we lack.
    declared = {Task::Embed, pooling ? *pooling : read_pooling(*modules.pooling)};
  } else if (modules.logit_score || is_classifier(files) || is_named_qwen3_reranker(files)) {
    declared = {Task::Rerank};
  } else if (modules.listed && is_encoder) {
    declared = {Task::Embed, Pooling::None};
  }
  Purpose purpose = settle(declared, is_encoder, task, pooling);
  if (purpose.task == Task::Generate) return purpose;
  const SentenceInput input = read_sentence_input(files.path);
  if (input.as_message && modules.pooling) {
    refuse(
        "sentence_bert_config.json has the modality 'message', and embedding through a chat template is not supported");
  }
  purpose.normalizes = modules.normalizes;
  purpose.lower_case = input.lower_case;
  purpose.longest_input = input.longest;
  if (purpose.task == Task::Rerank && !is_encoder && !is_classifier(files)) {
    purpose.answers = modules.logit_score ? read_logit_score(*modules.logit_score) : answers_in_vocabulary(files.path);
  }
  return purpose;
}

}  // namespace

Purpose read_purpose(const ModelFiles& files, bool is_encoder, std::optional<Task> task,
                     std::optional<Pooling> pooling) {
  if (task == Task::Generate) {
    if (is_encoder) refuse("an encoder cannot generate; it can embed or rerank");
    return {};
  }
  if (files.format == ModelFormat::Gguf) return settle(declared_in_gguf(files, is_encoder), is_encoder, task, pooling);
  return purpose_of_folder(files, is_encoder, task, pooling);
}

}  // namespace tickwise
