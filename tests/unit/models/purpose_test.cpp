#include <fmt/format.h>
#include <gtest/gtest.h>

#include "models/changed_model.h"
#include "support/errors.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

using test::build;
using test::files_of;

// A tiny model under a name of the test's choice.
class Folder {
 public:
  explicit Folder(std::string_view model, std::string name = "model") : name_(std::move(name)) {
    fs::create_directories(path());
    fs::copy(test::tiny_model(model), path(), fs::copy_options::recursive);
  }

  fs::path path() const { return parent_.path() / name_; }
  void write(const std::string& file, std::string_view content) const { parent_.write(name_ + "/" + file, content); }
  void list_module(std::string_view type, std::string_view folder = "1_Module") const {
    write("modules.json", fmt::format(R"([{{"type": "sentence_transformers.models.Transformer", "path": ""}},
                                          {{"type": "{}", "path": "{}"}}])",
                                      type, folder));
  }
  Model build(const BuildOptions& options = {}) const { return build_model(open_model_files(path()), options); }

 private:
  test::TempDir parent_;
  std::string name_;
};

TEST(Purpose, ComesFromEitherFormat) {
  const struct {
    const char* model;
    Task task;
    Pooling pooling;
    bool normalizes;
    int context;
  } kCases[] = {
      {"bert", Task::Embed, Pooling::Mean, true, 300},
      {"bert.gguf", Task::Embed, Pooling::Mean, false, 320},
      {"xlm-roberta", Task::Embed, Pooling::Cls, false, 300},
      {"xlm-roberta.gguf", Task::Embed, Pooling::Cls, false, 318},
      {"qwen3-embedding", Task::Embed, Pooling::Last, true, 300},
      {"qwen3-embedding.gguf", Task::Embed, Pooling::Last, false, 1024},
      {"bert-rerank", Task::Rerank, Pooling::Cls, false, 320},
      {"xlm-roberta-rerank", Task::Rerank, Pooling::Cls, false, 318},
      {"xlm-roberta-rerank.gguf", Task::Rerank, Pooling::Cls, false, 318},
      {"qwen3-reranker", Task::Rerank, Pooling::Last, false, 1024},
      {"qwen3-reranker.gguf", Task::Rerank, Pooling::Last, false, 1024},
      {"qwen3", Task::Generate, Pooling::Last, false, 8192},
  };
  for (const auto& expected : kCases) {
    SCOPED_TRACE(expected.model);
    const Model model = build(expected.model);
    EXPECT_EQ(model.purpose.task, expected.task);
    EXPECT_EQ(model.purpose.pooling, expected.pooling);
    EXPECT_EQ(model.purpose.normalizes, expected.normalizes);
    EXPECT_EQ(model.trained_context, expected.context);
    EXPECT_EQ(model.score_head.has_value(), expected.task == Task::Rerank);
  }
}

// Its files are in the library's older spelling, and its tokenizer's limit is 512.
TEST(Purpose, OfMiniLmIsItsMakers) {
  const Model model = build(open_model_files(test::test_data("all-MiniLM-L6-v2")));
  EXPECT_EQ(model.purpose.pooling, Pooling::Mean);
  EXPECT_TRUE(model.purpose.normalizes);
  EXPECT_FALSE(model.purpose.lower_case);
  EXPECT_EQ(model.trained_context, 256);
}

TEST(Purpose, ReadsEachSpellingOfAPooling) {
  const Folder folder("bert");
  for (const auto& [config, pooling] :
       {std::pair(R"({"pooling_mode_cls_token": true})", Pooling::Cls),
        std::pair(R"({"pooling_mode_lasttoken": true})", Pooling::Last),
        std::pair(R"({"pooling_mode": ["cls"]})", Pooling::Cls), std::pair("{}", Pooling::Mean)}) {
    folder.write("1_Pooling/config.json", config);
    EXPECT_EQ(folder.build().purpose.pooling, pooling) << config;
  }
  folder.write("sentence_bert_config.json", R"({"max_seq_length": 9999, "do_lower_case": true})");
  EXPECT_TRUE(folder.build().purpose.lower_case);
  EXPECT_EQ(folder.build().trained_context, 320);
  folder.list_module("sentence_transformers.models.Normalize");
  EXPECT_EQ(folder.build().purpose.pooling, Pooling::None);
  fs::remove(folder.path() / "modules.json");
  EXPECT_EQ(folder.build().purpose.pooling, Pooling::Mean);
}

TEST(Purpose, FollowsTheUsersOverrides) {
  const auto purpose_of = [](const char* model, const BuildOptions& options) {
    const Purpose purpose = build_model(files_of(model), options).purpose;
    return std::pair(purpose.task, purpose.pooling);
  };
  EXPECT_EQ(purpose_of("bert", {.pooling = Pooling::Cls}), std::pair(Task::Embed, Pooling::Cls));
  EXPECT_EQ(purpose_of("bert-rerank", {.task = Task::Embed}), std::pair(Task::Embed, Pooling::Mean));
  EXPECT_EQ(purpose_of("qwen35", {.pooling = Pooling::Mean}), std::pair(Task::Embed, Pooling::Mean));
  EXPECT_EQ(purpose_of("tiny-llama.gguf", {.task = Task::Embed}), std::pair(Task::Embed, Pooling::Last));
  EXPECT_EQ(purpose_of("qwen3-reranker", {.task = Task::Generate}).first, Task::Generate);
  EXPECT_REFUSED(purpose_of("bert", {.task = Task::Generate}), "an encoder cannot generate");
  EXPECT_REFUSED(purpose_of("bert.gguf", {.task = Task::Rerank}), "the model has no classifier");
  EXPECT_REFUSED(purpose_of("qwen3.gguf", {.task = Task::Rerank}), "the model has no classifier");
  EXPECT_REFUSED(purpose_of("qwen3", {.task = Task::Rerank}), "must have the tokens 'yes' and 'no'");
  EXPECT_REFUSED(purpose_of("qwen2.gguf", {.task = Task::Rerank}), "the architecture 'qwen2' cannot rerank");
}

TEST(Purpose, KnowsQwen3RerankerByItsOwnFoldersNameOrByItsModules) {
  const auto task_in = [](const char* name) { return Folder("qwen3-reranker", name).build().purpose.task; };
  EXPECT_EQ(task_in("Qwen3-Reranker-0.6B/"), Task::Rerank);
  EXPECT_EQ(task_in("models--Qwen--Qwen3-Reranker-4B/snapshots/0123abcd"), Task::Rerank);
  EXPECT_EQ(task_in("qwen3-reranker-trials/chat"), Task::Generate);

  const Model named = build("qwen3-reranker");
  const Folder folder("qwen3-reranker");
  EXPECT_EQ(folder.build({.task = Task::Rerank}).score_head.value().weight, named.score_head.value().weight);
  folder.list_module("sentence_transformers.cross_encoder.modules.logit_score.LogitScore");
  const auto answer_with = [&](int yes, int no) {
    folder.write("1_Module/config.json", fmt::format(R"({{"true_token_id": {}, "false_token_id": {}}})", yes, no));
    return folder.build().score_head.value().weight;
  };
  const AnswerTokens answers = named.purpose.answers.value();
  EXPECT_EQ(answer_with(answers.yes, answers.no), named.score_head.value().weight);
  EXPECT_EQ(answer_with(answers.no, answers.yes)[0], -named.score_head.value().weight[0]);
  EXPECT_REFUSED(answer_with(512, 0), "has 512 rows");
}

TEST(Purpose, RefusesAModuleThatWeDoNotRunByName) {
  const Folder folder("bert");
  folder.list_module("sentence_transformers.models.Dense");
  EXPECT_REFUSED(folder.build(), "modules.json: the module 'sentence_transformers.models.Dense' is not supported");
  EXPECT_REFUSED(folder.build({.pooling = Pooling::Mean}), "Dense' is not supported");
  folder.list_module("custom_st.Pooling");
  EXPECT_REFUSED(folder.build(), "the module 'custom_st.Pooling' is not supported");
  ModelFiles gguf = files_of("bert.gguf");
  gguf.tensors["dense_2.weight"] = gguf.tensors.at("token_types.weight");
  EXPECT_REFUSED(build(gguf), "is of a Dense module");
}

TEST(Purpose, RefusesAPoolingThatWeLackUnlessItIsOverridden) {
  const Folder folder("bert");
  folder.write("1_Pooling/config.json", R"({"pooling_mode_cls_token": true, "pooling_mode_max_tokens": true})");
  EXPECT_REFUSED(folder.build(), "1_Pooling/config.json: the pooling 'cls + max' is not supported");
  EXPECT_EQ(folder.build({.pooling = Pooling::Cls}).purpose.pooling, Pooling::Cls);
  EXPECT_REFUSED(build("bert.gguf", R"({"bert.pooling_type": 5})"), "bert.pooling_type must be an integer from 0 to 4");
}

TEST(Purpose, RefusesAnEmbedderThatWantsItsChatTemplate) {
  const Folder folder("qwen3-embedding");
  folder.write("sentence_bert_config.json", R"({"modality_config": {"text": {}, "message": {}}})");
  EXPECT_REFUSED(folder.build(), "embedding through a chat template is not supported");
}

TEST(Purpose, RefusesDamagedModuleFiles) {
  const Folder folder("bert");
  for (const char* outside : {"..", "../model/1_Pooling", ""}) {
    folder.list_module("sentence_transformers.models.Pooling", outside);
    EXPECT_REFUSED(folder.build(), "must be the name of a folder in this one");
  }
  folder.list_module("sentence_transformers.models.Pooling", "gone");
  EXPECT_REFUSED(folder.build(), "gone/config.json");
  for (const char* content : {"{}", "[1]", "[{}]", "[", R"([{"type": 3}])"}) {
    folder.write("modules.json", content);
    EXPECT_REFUSED(folder.build(), "modules.json: ");
  }
}

TEST(Purpose, RefusesARerankerWhoseScoresWouldBeWrong) {
  EXPECT_REFUSED(build("bert-rerank.gguf"), "llama.cpp's converter drops BERT's pooler");
  ModelFiles files = files_of("bert-rerank");
  files.tensors["classifier.weight"] = files.tensors.at("bert.embeddings.token_type_embeddings.weight");
  EXPECT_REFUSED(build(files), "the classifier has 2 labels");
}

}  // namespace
}  // namespace tickwise
