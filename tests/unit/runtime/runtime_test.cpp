#include "runtime/runtime.h"

#include <malloc.h>

#include <fstream>
#include <numeric>
#include <set>

#include "base/files.h"
#include "runtime/fingerprint.h"
#include "runtime/model_name.h"
#include "runtime/sizes.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

EngineOptions options_for(const std::filesystem::path& model) {
  return {.models = {{.source = model}}, .threads = 1, .memory = 1024 * kMiB};
}

// A copy of the tiny model whose files can be changed.
class TinyCopy : public ::testing::Test {
 protected:
  TinyCopy() { std::filesystem::copy(test::fixture("models/tiny-llama"), folder_.path()); }

  void replace(const std::string& file, std::string_view from, std::string_view to) {
    std::string text = read_text_file(folder_.path() / file);
    folder_.write(file, text.replace(text.find(from), from.size(), to));
  }

  ModelText text(const ModelOptions& options = {}) const { return {open_model_files(folder_.path()), options}; }

  test::TempDir folder_;
};

TEST(ModelName, ComesFromTheAliasTheFileTheFolderOrTheRepository) {
  EXPECT_EQ(model_name({.source = "a/b", .alias = "mine"}), "mine");
  EXPECT_EQ(model_name({.source = "owner/repo:Q4_K_M"}), "owner/repo:Q4_K_M");
  EXPECT_EQ(model_name({.source = "models/SmolLM2-1.7B.gguf"}), "SmolLM2-1.7B");
  EXPECT_EQ(model_name({.source = test::fixture("models/mistral-00002-of-00003.gguf")}), "mistral");
  EXPECT_EQ(model_name({.source = test::fixture("models/tiny-llama") / ""}), "tiny-llama");
}

TEST(Runtime, InspectingGivesWhatLoadingDoes) {
  for (const char* model : {"models/tiny-llama", "models/tiny-llama.gguf"}) {
    Runtime runtime(options_for(test::fixture(model)));
    const ModelInfo inspected = runtime.inspect(0);
    const ModelInfo loaded = runtime.load(0).info;
    EXPECT_FALSE(inspected.loaded);
    EXPECT_TRUE(loaded.loaded);
    for (const ModelInfo& info : {inspected, loaded}) {
      EXPECT_EQ(info.name, "tiny-llama");
      EXPECT_EQ(info.architecture, "llama");
      EXPECT_EQ(info.tensor_types, "BF16 100%");
      EXPECT_EQ(info.parameters, 2 * 512 * 64 + 2 * (2 * 64 * 64 + 2 * 32 * 64 + 3 * 128 * 64 + 2 * 64) + 64);
      EXPECT_EQ(info.weight_bytes_per_token, 2 * (512 * 64 + 2 * (2 * 64 * 64 + 2 * 32 * 64 + 3 * 128 * 64)));
      EXPECT_EQ(info.max_context, 8192);
      EXPECT_EQ(info.kv_tokens, 65536);
      EXPECT_GE(info.memory.kv_pool, 65536U * 2 * 2 * 32 * 2);
      EXPECT_TRUE(info.has_chat_template);
    }
  }
}

TEST(Runtime, RefusesOptionsThatMakeNoSense) {
  const EngineOptions sound = options_for(test::fixture("models/tiny-llama"));
  std::vector<EngineOptions> options(7, sound);
  options[0].threads = 0;
  options[1].models.clear();
  options[2].models.push_back({.source = test::fixture("models/tiny-llama.gguf")});
  options[3].models[0].max_context = 4096;
  options[3].models[0].kv_tokens = 1024;
  options[4].latency_target_ms = -1;
  options[5].memory = 64 * kMiB;
  options[6].cache_size = 2048 * kMiB;
  const char* causes[] = {"--threads",           "no model",     "two models are named", "--kv-tokens",
                          "--latency-target-ms", "does not fit", "snapshots 2.00 GiB"};
  for (std::size_t i = 0; i < options.size(); ++i) EXPECT_REFUSED(Runtime(options[i]).load(0), causes[i]);
}

TEST(Runtime, RefusesAContextPastTheLearnedPositions) {
  EngineOptions options = options_for(test::fixture("models/gpt2"));
  EXPECT_EQ(Runtime(options).inspect(0).max_context, 320);
  options.models[0].max_context = 321;
  EXPECT_REFUSED(Runtime(options).inspect(0), "set --max-context to at most 320");

  options = options_for(test::fixture("models/tiny-llama"));
  options.models[0].draft = test::fixture("models/gpt2");
  EXPECT_REFUSED(Runtime(options).inspect(0), "320 learned positions cannot serve a context of 8192");
}

TEST(Runtime, MaxContextOnlyCapsAModelThatDoesNotGenerate) {
  EngineOptions options = options_for(test::fixture("models/bert"));
  options.models[0].max_context = 4096;
  EXPECT_EQ(Runtime(options).inspect(0).max_context, 300);
}

std::string notes_of(const EngineOptions& options) {
  return ::testing::PrintToString(Runtime(options).inspect(0).notes);
}

TEST(Runtime, NotesWhatDoesNotApplyToAModel) {
  using ::testing::HasSubstr;
  EngineOptions options = options_for(test::fixture("models/tiny-llama"));
  EXPECT_EQ(notes_of(options), "{}");
  options.models[0].state_slots = 4;
  EXPECT_THAT(notes_of(options), HasSubstr("--state-slots is not used"));
  options.models[0].draft = options.models[0].source;
  options.models[0].pooling = Pooling::Mean;
  EXPECT_THAT(notes_of(options), HasSubstr("--draft is not used"));
  EXPECT_THAT(notes_of(options), HasSubstr("No prefix is reused with the pooling 'mean'"));
  EXPECT_THAT(notes_of(options_for(test::fixture("models/qwen35"))), HasSubstr("at which its state was kept"));
  EXPECT_THAT(notes_of(options_for(test::fixture("models/mistral"))), HasSubstr("no layer attends to the whole"));
}

TEST(Runtime, WindowsStayInThePagesWhereTheirRingsWouldNotFit) {
  EngineOptions options = options_for(test::fixture("models/gemma2"));
  const ModelInfo roomy = Runtime(options).inspect(0);
  ASSERT_EQ(roomy.state_slots, kGenerousStateSlots);
  const MemoryPlan& plan = roomy.memory;
  options.memory = MemoryBudget(0, 1).reserve() + plan.weights + plan.scratch + plan.tokenizer +
                   4 * plan.state_slots / roomy.state_slots;
  EXPECT_EQ(Runtime(options).inspect(0).state_slots, 0);
  EXPECT_THAT(notes_of(options), ::testing::HasSubstr("no room for their state slots"));
}

TEST(Runtime, RefusesADraftModelThatDoesNotGenerate) {
  EngineOptions options = options_for(test::fixture("models/tiny-llama"));
  options.models[0].draft = test::fixture("models/qwen3-embedding");
  EXPECT_REFUSED(Runtime(options).inspect(0), "a draft model must generate text");
}

TEST(Runtime, LongRopeFactorsHaveTheirOwnSnapshots) {
  const test::TempDir folder;
  EngineOptions options = options_for(test::fixture("models/phi3"));
  options.cache_mode = CacheMode::Snapshot;
  options.cache_dir = folder.path();
  const auto fingerprint = [&](int max_context) {
    options.models[0].max_context = max_context;
    return Runtime(options).load(0).fingerprint;
  };
  EXPECT_EQ(fingerprint(100), fingerprint(320));
  EXPECT_NE(fingerprint(320), fingerprint(321));
}

TEST(Runtime, UnloadingMakesRoomForAnotherModel) {
  EngineOptions options = options_for(test::fixture("models/tiny-llama"));
  options.models[0].kv_tokens = 2 << 20;
  options.models.push_back(options.models[0]);
  options.models[1].alias = "second";
  options.models[1].load_at_start = false;
  Runtime runtime(options);
  LoadedModel first = runtime.load(0);
  EXPECT_REFUSED(runtime.load(1), "other models");
  runtime.unload(0, std::move(first));
  EXPECT_EQ(runtime.load(1).info.name, "second");
}

TEST_F(TinyCopy, ADraftModelIsCountedAndNeedsTheSameVocabulary) {
  EngineOptions options = options_for(test::fixture("models/tiny-llama"));
  const MemoryPlan single = Runtime(options).inspect(0).memory;
  options.models[0].draft = folder_.path();
  const LoadedModel model = Runtime(options).load(0);
  EXPECT_TRUE(model.draft);
  EXPECT_EQ(model.info.memory.weights, 2 * single.weights);
  EXPECT_EQ(model.info.memory.kv_pool, 2 * single.kv_pool);

  replace("tokenizer.json", "\"!\"", "\"SWAP\"");
  replace("tokenizer.json", "\"#\"", "\"!\"");
  replace("tokenizer.json", "\"SWAP\"", "\"#\"");
  EXPECT_REFUSED(Runtime(options).load(0), "the draft model has another vocabulary");
}

TEST_F(TinyCopy, SamplingDefaultsComeFromTheModelUnlessOverridden) {
  EXPECT_FALSE(text().sampling_defaults().temperature);
  folder_.write("generation_config.json", R"({"temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": null})");
  const Sampling sampling = text({.sampling = {.top_p = 0.5F}}).sampling_defaults();
  EXPECT_EQ(sampling.temperature, 0.6F);
  EXPECT_EQ(sampling.top_k, 20);
  EXPECT_EQ(sampling.top_p, 0.5F);
  EXPECT_FALSE(sampling.min_p);
  EXPECT_REFUSED(text({.sampling = {.top_p = 7}}), "top_p");

  folder_.write("generation_config.json", R"({"temperature": 0.6, "do_sample": false})");
  EXPECT_EQ(text().sampling_defaults().temperature, 0);
  folder_.write("generation_config.json", R"({"temperature": -3})");
  EXPECT_FALSE(text().sampling_defaults().temperature);
}

TEST(ModelText, ReadsSamplingDefaultsFromGguf) {
  ModelFiles files = open_model_files(test::fixture("models/tiny-llama.gguf"));
  files.metadata["general.sampling.temp"] = 0.7;
  files.metadata["general.sampling.top_k"] = 40;
  files.metadata["general.sampling.penalty_repeat"] = 1.05;
  const Sampling sampling = ModelText(files, {}).sampling_defaults();
  EXPECT_EQ(sampling.temperature, 0.7F);
  EXPECT_EQ(sampling.top_k, 40);
  EXPECT_EQ(sampling.repetition_penalty, 1.05F);
}

TEST_F(TinyCopy, AFaultyTemplateOfItsOwnCostsAModelOnlyItsChat) {
  const Chat chat{{{"user", "Hi"}}};
  folder_.write("chat_template.jinja", "{% if %}");
  EXPECT_FALSE(text().has_chat_template());
  EXPECT_REFUSED(text().render(chat), "chat template cannot be used");
  EXPECT_EQ(text({.chat_template = "[{{ messages[0].content }}]"}).render(chat).text, "[Hi]");
  EXPECT_THROW(text({.chat_template = "{% if %}"}), Error);
}

TEST_F(TinyCopy, TheFingerprintFollowsAllThatChangesThePages) {
  const auto fingerprint = [&](Quantization quantize = Quantization::None, KvType kv = KvType::F16,
                               Isa isa = Isa::Scalar, bool long_rope = false) {
    return model_fingerprint(open_model_files(folder_.path()), quantize, long_rope, kv, isa);
  };
  EXPECT_EQ(fingerprint(), model_fingerprint(open_model_files(test::fixture("models/tiny-llama")), Quantization::None,
                                             false, KvType::F16, Isa::Scalar));
  std::set<std::string> seen = {fingerprint(), fingerprint(Quantization::Q8_0),
                                fingerprint(Quantization::None, KvType::Q8_0),
                                fingerprint(Quantization::None, KvType::F16, Isa::Avx2),
                                fingerprint(Quantization::None, KvType::F16, Isa::Scalar, true)};
  replace("config.json", "10000.0", "20000.0");
  seen.insert(fingerprint());
  std::string weights(MappedFile(folder_.path() / "model.safetensors").text());
  weights[weights.size() / 2] ^= 1;
  folder_.write("model.safetensors", weights);
  seen.insert(fingerprint());
  EXPECT_EQ(seen.size(), 7U);
}

TEST(RealModel, TokenizersTakeNoMoreThanTheBudgetCounts) {
  const auto heap = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
  for (const char* name : {"ggml-vocab-llama-spm.gguf", "ggml-vocab-llama-bpe.gguf", "ggml-vocab-qwen2.gguf"}) {
    const std::size_t before = heap();
    const auto tokenizer = load_tokenizer(open_model_files(test::test_data("llama.cpp/models") / name));
    EXPECT_GT(heap(), before) << name;
    EXPECT_LE((heap() - before) / tokenizer->size(), kTokenizerBytesPerToken) << name;
  }
}

// A figure of /proc/self/status, in bytes.
std::uint64_t process_memory(std::string_view label) {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == label) status >> kibibytes;
  }
  return kibibytes << 10;
}

TEST(RealModel, StaysWithinATightBudgetWithItsPoolAndScratchFull) {
  const test::TempDir cache;
  EngineOptions options = options_for(test::test_data("SmolLM2-135M-Instruct"));
  options.models[0].quantize = Quantization::Q8_0;
  options.threads = 2;
  options.memory = 400 * kMiB;
  options.cache_dir = cache.path();
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  Runtime runtime(options);
  LoadedModel model = runtime.load(0);
  EXPECT_LT(model.info.max_context, 8192);

  Backend& backend = *model.network.backend;
  const BackendOptions& limits = model.network.limits;
  const std::vector<Token> tokens(limits.max_tokens, 100);
  std::vector<PageId> pages(limits.pages);
  std::iota(pages.begin(), pages.end(), 0);
  backend.run({{tokens, 0, limits.max_logit_rows, pages}});
  for (PageId page = 1; page < limits.pages; ++page) backend.copy_page(0, page);
  const MemoryBudget& budget = runtime.budget();
  EXPECT_LT(process_memory("VmHWM:"), budget.total() - budget.for_requests() - budget.for_snapshots());

  runtime.unload(0, std::move(model));
  EXPECT_LT(process_memory("VmRSS:"), 48 * kMiB);
}

}  // namespace
}  // namespace tickwise
