#include <gmock/gmock.h>

#include <boost/json/value_to.hpp>
#include <cmath>
#include <numeric>
#include <thread>

#include "base/json.h"
#include "harness.h"
#include "hold.h"
#include "support/errors.h"
#include "support/families.h"

namespace tickwise::test {
namespace {

using ::testing::Contains;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Vector = std::vector<float>;

std::string text_of_words(int words, int seed) {
  constexpr const char* kWords[] = {"the", "in", "of", "is", "and", "to", "a"};
  std::string text;
  for (const Token draw : random_tokens(words, seed)) text += std::string(kWords[draw % 7]) + " ";
  return text;
}

// Some start alike, and the first comes twice.
std::vector<std::string> texts() {
  std::vector<std::string> all;
  for (const int words : {1, 2, 7, 16, 17, 25}) {
    all.push_back(text_of_words(words, words));
    all.push_back(text_of_words(words, 0));
  }
  all.push_back(all.front());
  return all;
}

EmbeddingRequest embedding_of(const std::vector<std::string>& inputs) {
  return {.inputs = {inputs.begin(), inputs.end()}};
}

std::vector<Vector> vectors_of(Engine& engine, const EmbeddingRequest& request) {
  return embed(engine, request).embeddings.value().vectors;
}

EngineOptions pooled(std::string_view model, Pooling pooling) {
  EngineOptions options = tiny_options(model);
  options.models[0].pooling = pooling;
  return options;
}

double length_of(const Vector& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
}

class Embedder : public ::testing::TestWithParam<std::string> {};

TEST_P(Embedder, GivesTheSameBitsAloneAndInBatchesWithEveryPooling) {
  const std::vector<std::string> inputs = texts();
  for (const Pooling pooling : {Pooling::Mean, Pooling::Cls, Pooling::Last, Pooling::None}) {
    SCOPED_TRACE(name_of(pooling));
    EngineOptions options = pooled(GetParam(), pooling);
    Engine single(plain(options));
    std::vector<Vector> expected(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) expected[i] = vectors_of(single, embedding_of({inputs[i]})).at(0);

    options.threads = 3;
    options.max_step_tokens = 19;
    options.models[0].kv_tokens = 128;
    Simulation engine(options);
    std::vector<std::unique_ptr<Generation>> together(2);
    for (auto& generation : together) generation = engine.embed(embedding_of(inputs));
    for (const Answer& answer : engine.finish(together)) {
      EXPECT_EQ(answer.embeddings.value().vectors, expected);
      EXPECT_EQ(answer.embeddings.value().pooling, pooling);
    }
    EXPECT_EQ(engine.stats().pages_in_use, 0);
  }
}

TEST_P(Embedder, PoolsTheVectorsOfItsTokens) {
  const auto embed_with = [&](Pooling pooling) {
    Engine engine(pooled(GetParam(), pooling));
    return embed(engine, {.inputs = {text_of_words(20, 0)}, .dimensions = 24, .normalize = false});
  };
  const Answer each = embed_with(Pooling::None);
  const Vector& rows = each.embeddings.value().vectors.at(0);
  const int tokens = each.usage().prompt_tokens;
  ASSERT_EQ(rows.size(), 24 * tokens);
  Vector mean(24);
  for (std::size_t i = 0; i < rows.size(); ++i) mean[i % 24] += rows[i] / static_cast<float>(tokens);
  EXPECT_THAT(embed_with(Pooling::Mean).embeddings.value().vectors.at(0), Pointwise(FloatNear(1e-5F), mean));
  EXPECT_EQ(embed_with(Pooling::Cls).embeddings.value().vectors.at(0), Vector(rows.begin(), rows.begin() + 24));
  EXPECT_EQ(embed_with(Pooling::Last).embeddings.value().vectors.at(0), Vector(rows.end() - 24, rows.end()));
}

INSTANTIATE_TEST_SUITE_P(Tiny, Embedder, ::testing::Values("bert", "xlm-roberta", "qwen3-embedding", "qwen35"),
                         family_test_name);

TEST(Embeddings, AreCutAndThenNormalised) {
  Engine engine(tiny_options("bert"));
  const Embeddings whole = embed(engine, {.inputs = {"the end"}, .normalize = false}).embeddings.value();
  const Embeddings cut = embed(engine, {.inputs = {"the end"}, .dimensions = 5}).embeddings.value();
  EXPECT_EQ(whole.dimensions, engine.models()[0].embedding_dimensions);
  EXPECT_FALSE(whole.normalized);
  EXPECT_TRUE(cut.normalized);
  Vector expected(whole.vectors[0].begin(), whole.vectors[0].begin() + 5);
  const double length = length_of(expected);
  for (float& value : expected) value = static_cast<float>(value / length);
  EXPECT_THAT(cut.vectors.at(0), Pointwise(FloatNear(1e-6F), expected));
}

TEST(Embeddings, OfTokenIdsAreThoseOfTheirTextWhichSpellsNoControlToken) {
  Engine engine(tiny_options("bert"));
  const auto ids_of = [&](const std::string& text) {
    return engine.tokenize("", Text{"[CLS]" + text + "[SEP]", false});
  };
  EXPECT_EQ(engine.tokenize("", Text{"the end"}), ids_of("the end"));
  const std::vector<Vector> vectors =
      vectors_of(engine, {.inputs = {"the end", ids_of("the end"), "a [SEP] b", ids_of("a [SEP] b")}});
  EXPECT_EQ(vectors[0], vectors[1]);
  EXPECT_NE(vectors[2], vectors[3]);
}

TEST(Embeddings, WorkUpToTheLimitAndThenNameTheInputOrTruncateIt) {
  for (const char* model : {"bert", "qwen3-embedding"}) {
    SCOPED_TRACE(model);
    EngineOptions options = tiny_options(model);
    options.models[0].max_context = 64;
    options.models[0].kv_tokens = 64;
    Engine engine(options);
    std::string longest = "a";
    while (embed(engine, embedding_of({longest})).usage().prompt_tokens < 64) longest += " a";

    EmbeddingRequest request = embedding_of({longest, longest + " a", longest + " a a"});
    try {
      engine.embed(request);
      ADD_FAILURE() << "accepted";
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("input[1]: this model's maximum context length is 64 tokens, but it has 65"));
      EXPECT_EQ(error.field(), "input");
      EXPECT_EQ(error.code(), "context_length_exceeded");
    }
    request.truncate = true;
    const Answer answer = embed(engine, request);
    EXPECT_THAT(answer.embeddings.value().vectors, ::testing::Each(answer.embeddings->vectors[0]));
    EXPECT_EQ(answer.usage().prompt_tokens, 3 * 64);
    EXPECT_EQ(answer.usage().truncated_tokens, 3);
  }
}

TEST(Embeddings, RefusalsNameTheCause) {
  Engine engine(pooled("bert", Pooling::None));
  const auto refusal_of = [&](const EmbeddingRequest& request) { return error_of([&] { engine.embed(request); }); };
  EXPECT_EQ(refusal_of({}), "input: must not be empty");
  EXPECT_EQ(refusal_of({.inputs = {"a", ""}}), "input[1]: must not be empty");
  EXPECT_EQ(refusal_of({.inputs = {std::vector<Token>()}}), "input[0]: must not be empty");
  EXPECT_THAT(refusal_of({.inputs = {"a", std::vector{1, 9999}}}), HasSubstr("input[1]: token id 9999 is outside"));
  EXPECT_THAT(refusal_of({.inputs = {"a"}, .dimensions = 0}), HasSubstr("dimensions: must be between 1 and"));
  EXPECT_THAT(refusal_of({.inputs = {"a"}, .dimensions = 9999}), HasSubstr("dimensions: must be between 1 and"));
  EXPECT_THAT(refusal_of(embedding_of({kMaxInputs + 1, "a"})), HasSubstr("at most 16384"));
  EXPECT_THAT(refusal_of({.inputs = {kMaxInputs, std::vector<Token>(60, 7)}}), HasSubstr("send fewer at a time"));
  EXPECT_EQ(engine.stats().requests_finished, 8);
}

TEST(Embeddings, AnAnswerCountsTowardsTheBudgetUntilItsReaderLetsGo) {
  EngineOptions options = tiny_options("bert");
  options.memory = 512 << 20;  // Requests get 16 MiB of it, and this one takes over half of that.
  Engine engine(options);
  const EmbeddingRequest large = {.inputs = {kMaxInputs, std::vector<Token>{7}}};
  std::unique_ptr<Generation> unread = engine.embed(large);
  while (!unread->poll()) std::this_thread::yield();
  EXPECT_EQ(vectors_of(engine, embedding_of({"a"})).size(), 1);
  EXPECT_THAT([&] { engine.embed(large); }, ::testing::ThrowsMessage<Error>(HasSubstr("the queue is full")));
  unread.reset();
  EXPECT_NO_THROW(engine.embed(large));
}

TEST(Embeddings, ABatchThatSeveralThreadsTokeniseKeepsItsOrder) {
  EngineOptions options = tiny_options("bert");
  options.threads = 3;
  Engine engine(options);
  std::vector<std::string> inputs = texts();
  const std::vector<Vector> expected = vectors_of(engine, embedding_of(inputs));
  for (std::string& input : inputs) input += std::string(8 << 10, ' ');
  EXPECT_EQ(vectors_of(engine, embedding_of(inputs)), expected);
  inputs[6] = inputs[12] = "";
  EXPECT_REFUSED(engine.embed(embedding_of(inputs)), "input[6]");
}

EmbeddingRequest many_inputs() {
  return {.inputs = {200, std::vector<Token>(16, 7)}};
}

EngineOptions in_short_steps() {
  EngineOptions options = tiny_options("bert");
  options.models[0].max_context = 64;
  options.max_step_tokens = 64;
  return options;
}

TEST(Embeddings, FillEachBatchAndHaveAReceipt) {
  Simulation engine(in_short_steps());
  const double start = engine.now();
  const Answer answer = engine.finish(engine.embed(many_inputs()));
  EXPECT_EQ(engine.batches().size(), 200 * 16 / 64);
  EXPECT_EQ(engine.stats().computed_tokens, 200 * 16);
  const Receipt& receipt = answer.receipt();
  EXPECT_EQ(receipt.type, RequestType::Embedding);
  EXPECT_EQ(receipt.prefill_tokens, 200 * 16);
  EXPECT_NEAR(receipt.engine_ms.backend, (engine.now() - start) * 1000, 1);
}

TEST(Embeddings, StopWithinAStepWhenCancelledLateOrFailed) {
  for (const Status status : {Status::Cancelled, Status::DeadlineExceeded, Status::Unknown}) {
    Simulation engine(in_short_steps());
    EmbeddingRequest request = many_inputs();
    request.timeout = std::chrono::seconds(100);
    std::unique_ptr<Generation> generation = engine.embed(request);
    engine.step();
    if (status == Status::Cancelled) generation->cancel();
    if (status == Status::DeadlineExceeded) engine.pass(100);
    if (status == Status::Unknown) engine.fail_next_batch();
    EXPECT_EQ(engine.finish(std::move(generation)).status(), status);
    EXPECT_EQ(engine.batches().size(), 1);
    EXPECT_TRUE(engine.finish(engine.embed(embedding_of({"a"}))).embeddings);
  }
}

TEST(Embeddings, OfHighPriorityOvertakeALargeBatch) {
  Simulation engine(in_short_steps());
  const std::unique_ptr<Generation> large = engine.embed(many_inputs());
  engine.step();
  EmbeddingRequest request = many_inputs();
  request.inputs.resize(8);
  request.priority = Priority::High;
  const std::unique_ptr<Generation> urgent = engine.embed(request);
  while (!urgent->poll()) engine.step();
  EXPECT_LE(engine.batches().size(), 4);
}

TEST(Embeddings, WaitInTheQueueAsOneRequest) {
  EngineOptions options = tiny_options();
  options.models.push_back({.source = fixture("models/bert"), .load_at_start = false});
  options.max_queue = 2;
  Engine engine(options);
  engine.load("bert");
  EmbeddingRequest request = embedding_of(texts());
  request.model = "bert";
  std::vector<std::unique_ptr<Generation>> waiting(2);
  {
    const Hold hold(engine, "tiny-llama");
    for (auto& generation : waiting) generation = engine.embed(request);
    EXPECT_REFUSED(engine.embed(request), "the queue is full");
  }
  engine.unload("bert");
  for (const auto& generation : waiting) EXPECT_TRUE(read_all(*generation).embeddings);
}

TEST(Tasks, AreServedSideBySideAndEachModelRefusesTheOthers) {
  EngineOptions options = tiny_options();
  for (const char* model : {"bert", "bert-rerank"}) options.models.push_back(tiny_options(model).models[0]);
  Engine engine(options);
  Request chat = greedy(random_tokens(40, 0), 30);
  chat.model = "tiny-llama";
  EmbeddingRequest embedding = embedding_of(texts());
  embedding.model = "bert";
  RerankRequest ranking{{.model = "bert-rerank"}, "the end", texts()};

  const std::unique_ptr<Generation> generations[] = {engine.submit(chat), engine.embed(embedding),
                                                     engine.rerank(ranking)};
  expect_same({read_all(*generations[0])}, alone({chat}));
  EXPECT_EQ(read_all(*generations[1]).embeddings.value().vectors, vectors_of(engine, embedding));
  EXPECT_EQ(read_all(*generations[2]).receipt().type, RequestType::Rerank);
  EXPECT_THAT(engine.models()[1].notes, Contains(HasSubstr("no prefix is reused")));
  EXPECT_EQ(engine.models()[1].memory.kv_pool, 0);

  std::swap(chat.model, embedding.model);
  ranking.model = "bert";
  EXPECT_EQ(refusal(engine, chat).code(), "wrong_model_type");
  EXPECT_REFUSED(engine.embed(embedding), "'tiny-llama' is served to generate text, so it cannot make embeddings");
  EXPECT_REFUSED(engine.rerank(ranking), "'bert' is served to make embeddings, so it cannot rerank documents");
}

class Reranker : public ::testing::TestWithParam<std::string> {
 protected:
  static std::vector<RankedDocument> ranked(Engine& engine, const RerankRequest& request) {
    return rerank(engine, request).ranking.value().documents;
  }

  EngineOptions options_ = tiny_options(GetParam());
  RerankRequest request_{.query = "in the end", .documents = texts()};
};

TEST_P(Reranker, OrdersDocumentsByTheScoresThatEachGetsAlone) {
  Engine single(plain(options_));
  options_.threads = 3;
  options_.max_step_tokens = 19;
  Engine engine(options_);
  const std::vector<RankedDocument> all = ranked(engine, request_);
  ASSERT_EQ(all.size(), request_.documents.size());
  for (std::size_t place = 0; place < all.size(); ++place) {
    const auto [index, score, logit] = all[place];
    EXPECT_EQ(logit, ranked(single, {.query = request_.query, .documents = {request_.documents.at(index)}})[0].logit);
    EXPECT_NEAR(score, 1 / (1 + std::exp(-logit)), 1e-6);
    if (place > 0) {
      EXPECT_GT(std::pair(all[place - 1].logit, index), std::pair(logit, all[place - 1].index));
    }
  }
  EXPECT_GT(all.front().logit, all.back().logit);

  request_.top_n = 2;
  const std::vector<RankedDocument> best = ranked(engine, request_);
  ASSERT_EQ(best.size(), 2);
  EXPECT_EQ(best[1].index, all[1].index);
}

TEST_P(Reranker, NamesADocumentThatIsTooLongOrCutsItsEnd) {
  options_.models[0].max_context = GetParam() == "qwen3-reranker" ? 400 : 64;
  Engine engine(options_);
  const std::string endless = text_of_words(400, 0);
  request_.documents = {"", endless, endless + "a different end"};
  EXPECT_REFUSED(engine.rerank(request_), "documents[1]: this model's maximum context length is");
  request_.truncate = true;
  Vector logits(3);
  for (const RankedDocument& document : ranked(engine, request_)) logits.at(document.index) = document.logit;
  EXPECT_NE(logits[0], logits[1]);
  EXPECT_EQ(logits[1], logits[2]);
}

// The whole way from strings, of which the other tests would not notice a wrong separator or prompt.
TEST_P(Reranker, ScoresAsSentenceTransformersDoes) {
  const json::object recorded = read_json_file(fixture("vectors_and_scores.json"));
  const json::value& reference = recorded.at("models").at(GetParam());
  Engine engine(options_);
  const Answer answer = rerank(engine, {.query = std::string(recorded.at("query").as_string()),
                                        .documents = json::value_to<std::vector<std::string>>(recorded.at("texts"))});
  int tokens = 0;
  for (const auto& [index, score, logit] : answer.ranking.value().documents) {
    EXPECT_NEAR(logit, reference.at("logits").at(index).to_number<double>(), 0.02) << "document " << index;
    tokens += static_cast<int>(reference.at("tokens").at(index).as_array().size());
  }
  EXPECT_EQ(answer.usage().prompt_tokens, tokens);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Reranker, ::testing::Values("bert-rerank", "xlm-roberta-rerank", "qwen3-reranker"),
                         family_test_name);

TEST(Reranking, RefusalsNameTheCause) {
  Engine engine(tiny_options("bert-rerank"));
  EXPECT_REFUSED(engine.rerank({.documents = {"a"}}), "query: must not be empty");
  EXPECT_REFUSED(engine.rerank({.query = "a"}), "documents: must not be empty");
  EXPECT_REFUSED(engine.rerank({.query = "a", .documents = {"a"}, .top_n = 0}), "top_n: must be at least 1");
  EXPECT_REFUSED(engine.rerank({.query = "a", .documents = {"a"}, .instruction = "a"}), "instruction: model");
}

TEST(Reranking, APromptedModelFollowsItsInstructionAndComputesTheQueryOnce) {
  Engine engine(tiny_options("qwen3-reranker"));
  RerankRequest request{.query = text_of_words(40, 1), .documents = texts()};
  const Answer answer = rerank(engine, request);
  EXPECT_GT(answer.usage().cached_tokens, answer.usage().prompt_tokens / 2);
  EXPECT_EQ(engine.stats().computed_tokens, answer.receipt().prefill_tokens);
  request.instruction = "Find the shortest";
  EXPECT_NE(rerank(engine, request).ranking.value().documents[0].logit, answer.ranking.value().documents[0].logit);
}

}  // namespace
}  // namespace tickwise::test
