#include "tickwise/perplexity.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "runtime/runtime.h"

namespace tickwise {
namespace {

constexpr int kChunkTokens = 512;
constexpr int kFirstScoredRow = kChunkTokens / 2;
constexpr int kRows = kChunkTokens - 1;  // The last token has nothing to predict.

// llama-perplexity leaves out the reference's tokens below this, and the two figures are meant to be compared.
constexpr float kLeastLogProbability = -16;

class Average {
 public:
  void add(double value) {
    sum_ += value;
    squares_ += value * value;
    ++count_;
  }

  Estimate estimate() const {
    const double mean = sum_ / count_;
    return {mean, std::sqrt(std::max(0.0, squares_ / count_ - mean * mean) / (count_ - 1))};
  }

  Estimate exponential() const {
    const Estimate logarithm = estimate();
    return {std::exp(logarithm.mean), std::exp(logarithm.mean) * logarithm.standard_error};
  }

 private:
  double sum_ = 0;
  double squares_ = 0;
  double count_ = 0;
};

struct Averages {
  Average loss;
  Average reference_loss;
  Average divergence;
  Average same_top;
};

// Turns one row of logits into log probabilities, in place.
std::span<const float> log_softmax(std::span<float> logits, const Network& network, int row) {
  const std::span<float> values =
      logits.subspan(static_cast<std::size_t>(row) * network.vocabulary, network.vocabulary);
  const float highest = std::ranges::max(values);
  double sum = 0;
  for (const float value : values) sum += std::exp(value - highest);
  if (!std::isfinite(sum)) fail(Status::Unknown, "the model gave logits that are not numbers");
  const double log_sum = highest + std::log(sum);
  for (float& value : values) value = static_cast<float>(value - log_sum);
  return values;
}

void compare(std::span<const float> own, std::span<const float> reference, Token next, Averages& averages) {
  double divergence = 0;
  for (std::size_t token = 0; token < std::min(own.size(), reference.size()); ++token) {
    if (reference[token] <= kLeastLogProbability) continue;
    divergence += std::exp(reference[token]) * (static_cast<double>(reference[token]) - own[token]);
  }
  const auto top = [](std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); };
  averages.reference_loss.add(-reference[next]);
  averages.divergence.add(divergence);
  averages.same_top.add(top(own) == top(reference) ? 1 : 0);
}

// The second network, if there is one, is the reference.
void score_chunk(std::span<const Token> chunk, std::span<const Network* const> networks, Averages& averages) {
  std::vector<PageId> pages(kChunkTokens / kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  for (int start = 0; start < kRows;) {
    const bool scored = start >= kFirstScoredRow;
    int count = (scored ? kRows : kFirstScoredRow) - start;
    for (const Network* network : networks) {
      count = std::min(count, scored ? network->limits.max_logit_rows : network->limits.max_tokens);
    }
    const StateSlot slot = 0;  // A model that needs none ignores it.
    const Batch batch = {{chunk.subspan(start, count), start, scored ? count : 0, pages, slot}};
    std::vector<std::span<float>> logits;
    for (const Network* network : networks) logits.push_back(network->backend->run(batch));
    for (int row = 0; row < batch.front().logit_rows; ++row) {
      const Token next = chunk[start + row + 1];
      const std::span<const float> own = log_softmax(logits[0], *networks[0], row);
      averages.loss.add(-own[next]);
      if (networks.size() > 1) compare(own, log_softmax(logits[1], *networks[1], row), next, averages);
    }
    start += count;
  }
}

// One may have more padding than the other: a GGUF file names those rows, and a folder does not.
void require_same_tokens(const Tokenizer& own, const LoadedModel& reference) {
  const Tokenizer& other = reference.text->tokenizer();
  for (Token token = 0; token < own.size(); ++token) {
    if (token >= reference.network.vocabulary || (token < other.size() && other.bytes(token) != own.bytes(token))) {
      refuse("the reference has another vocabulary: token {} differs", token);
    }
  }
}

LoadedModel load_generating(Runtime& runtime, std::size_t index) {
  LoadedModel model = runtime.load(index);
  if (model.info.task != Task::Generate) {
    refuse("model {} generates no text, so it has no perplexity", quote(model.info.name));
  }
  return model;
}

EngineOptions for_one_chunk(EngineOptions engine, const std::string& reference) {
  if (engine.models.size() != 1) refuse("perplexity is measured of one model at a time");
  engine.cache_mode = CacheMode::Off;
  engine.speculate = Speculation::Off;
  if (!reference.empty()) engine.models.push_back({.source = reference, .alias = "the reference"});
  for (ModelOptions& model : engine.models) {
    model.max_context = kChunkTokens;
    model.kv_tokens = kChunkTokens;
    model.load_at_start = true;
  }
  return engine;
}

}  // namespace

Perplexity measure_perplexity(EngineOptions engine, std::string_view text, const PerplexityOptions& options) {
  if (options.max_chunks.value_or(1) < 1) refuse("at least one chunk must be scored");
  if (text.empty()) refuse("the text is empty");
  Runtime runtime(for_one_chunk(std::move(engine), options.reference));
  const LoadedModel model = load_generating(runtime, 0);
  const Tokenizer& tokenizer = model.text->tokenizer();
  std::vector<Token> tokens = tokenizer.encode({std::string(text), {{0, text.size()}}}, true);
  const int chunks = std::min<int>(tokens.size() / kChunkTokens, options.max_chunks.value_or(1 << 30));
  if (chunks == 0) refuse("the text has {} tokens, and a chunk needs {}", tokens.size(), kChunkTokens);

  std::vector<const Network*> networks = {&model.network};
  std::optional<LoadedModel> reference;
  if (!options.reference.empty()) {
    reference = load_generating(runtime, 1);
    require_same_tokens(tokenizer, *reference);
    networks.push_back(&reference->network);
  }

  const std::vector<Token> bos = tokenizer.encode({}, true);
  Averages averages;
  for (int index = 0; index < chunks; ++index) {
    const std::span chunk = std::span(tokens).subspan(static_cast<std::size_t>(index) * kChunkTokens, kChunkTokens);
    if (!bos.empty()) chunk.front() = bos.front();
    score_chunk(chunk, networks, averages);
    if (options.progress) options.progress(index + 1, chunks);
  }

  Perplexity result{chunks, std::int64_t{chunks} * (kRows - kFirstScoredRow), averages.loss.exponential()};
  if (reference) {
    result.comparison = {averages.reference_loss.exponential(), averages.divergence.estimate(),
                         averages.same_top.estimate().mean};
  }
  return result;
}

}  // namespace tickwise
