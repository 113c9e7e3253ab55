#pragma once

#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "engine/stepper.h"
#include "engine/totals.h"
#include "support/files.h"
#include "tickwise/engine.h"

namespace tickwise::test {

// Of the tiny models. Its logit is 0, so it is only drawn when a bias asks for it.
inline constexpr Token kEndToken = 2;

struct ChoiceAnswer {
  std::vector<Token> tokens;
  std::vector<float> logprobs;  // For each token its own, then those of its alternatives.
  std::string text;
  std::optional<FinishReason> finish_reason;

  bool operator==(const ChoiceAnswer&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const ChoiceAnswer& answer);

struct Answer {
  std::vector<ChoiceAnswer> choices;
  std::optional<Echo> echo;
  std::optional<Embeddings> embeddings;
  std::optional<Ranking> ranking;
  std::optional<Final> final;

  // Also checks the order of events.
  void add(const Event& event);
  const std::vector<Token>& tokens() const { return choices.at(0).tokens; }
  const Usage& usage() const { return final.value().usage; }
  const Receipt& receipt() const { return final.value().receipt; }
  Status status() const { return final.value().error ? final->error->status() : Status::Ok; }
};

// Adds the rest of a generation's events to those read so far.
Answer read_all(Generation& generation, Answer so_far = {});
Answer ask(Engine& engine, Request request);
Answer embed(Engine& engine, EmbeddingRequest request);
Answer rerank(Engine& engine, RerankRequest request);
// What submitting throws.
Error refusal(Engine& engine, const Request& request);
// Submits all before it reads any.
std::vector<Answer> ask_together(Engine& engine, const std::vector<Request>& requests);

// One tiny model, with no speculation.
EngineOptions tiny_options(std::string_view model = "tiny-llama");
// With a telemetry that the test can read.
EngineOptions observed(EngineOptions options);
// The same models on one thread, with no cache, no speculation and an ample pool.
EngineOptions plain(EngineOptions options);
// What each request gives alone, on a plain engine.
std::vector<Answer> alone(const std::vector<Request>& requests, const EngineOptions& options = tiny_options());
void expect_same(const std::vector<Answer>& answers, const std::vector<Answer>& expected);
void expect_all_pages_back(const EngineStats& stats);

std::vector<Token> random_tokens(int count, int seed);
std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second);
// Both run to `max_tokens`, with logprobs.
Request greedy(Prompt prompt, int max_tokens);
Request seeded(Prompt prompt, int max_tokens, std::uint64_t seed);
// A random model repeats itself, as n-gram look-up needs, when it has only a few tokens to choose from.
Request repetitive(Request request);

// The engine without its thread, on a clock that only the back ends advance, at about the pace of a real model.
// So hits, restores, drafts and preemptions do not depend on the machine. Every step is audited.
class Simulation {
 public:
  explicit Simulation(const EngineOptions& options);
  ~Simulation();

  std::unique_ptr<Generation> submit(Request request);
  std::unique_ptr<Generation> embed(EmbeddingRequest request);
  // Returns whether there is more to do.
  bool step();
  // Steps until these have ended.
  std::vector<Answer> run(const std::vector<Request>& requests);
  std::vector<Answer> finish(const std::vector<std::unique_ptr<Generation>>& generations);
  Answer finish(std::unique_ptr<Generation> generation);
  Answer ask(Request request) { return run({std::move(request)}).front(); }

  telemetry::Telemetry& telemetry() const { return *runtime_.options().telemetry; }
  EngineStats stats() const { return totals_of(telemetry()); }
  const ModelInfo& info() const { return model_.info; }
  double now() const { return time_; }
  // The batches that the back ends have run since the warm-up.
  const std::vector<Timing>& batches() const { return batches_; }
  // Called inside each batch.
  std::function<void()> in_batch;
  void pass(double seconds) { time_ += seconds; }
  void fail_next_batch() { fail_ = true; }
  // The most logit rows that one sequence has had in a batch.
  int most_logit_rows() const { return most_logit_rows_; }

 private:
  class PacedBackend;

  std::shared_ptr<telemetry::Timeline> begin(RequestType type);
  std::unique_ptr<Generation> queue(PreparedRequest request);

  // A day ahead, so that a timeline ignores the readings of the real clock that other threads would make.
  double time_ = real_time() + 24 * 3600;
  std::vector<Timing> batches_;
  bool fail_ = false;
  int most_logit_rows_ = 0;
  Runtime runtime_;
  LoadedModel model_;
  Stepper stepper_;
};

}  // namespace tickwise::test
