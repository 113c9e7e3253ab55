#include "harness.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>

#include "base/utf8.h"
#include "engine/prepared_batch.h"
#include "engine/reader.h"
#include "engine/warm_up.h"

namespace tickwise::test {

std::ostream& operator<<(std::ostream& stream, const ChoiceAnswer& answer) {
  return stream << ::testing::PrintToString(answer.tokens) << ::testing::PrintToString(answer.logprobs)
                << ::testing::PrintToString(answer.text) << ::testing::PrintToString(answer.finish_reason);
}

namespace {

// What holds of every request, however it ends.
void check_receipt(const Answer& answer) {
  const Receipt& receipt = answer.receipt();
  SCOPED_TRACE(to_json(receipt));
  const auto sum = [](const auto& parts) { return std::accumulate(parts.values.begin(), parts.values.end(), 0.0); };
  EXPECT_EQ(receipt.outcome, answer.status());
  EXPECT_NEAR(sum(receipt.phases_ms), receipt.e2e_ms, 1e-6);
  EXPECT_NEAR(sum(receipt.queue_ms), receipt.phases_ms[Phase::Queue], 1e-6);
  EXPECT_NEAR(receipt.engine_ms.backend + receipt.engine_ms.sync + receipt.engine_ms.overhead,
              receipt.phases_ms[Phase::Prefill] + receipt.phases_ms[Phase::Decode], 1e-6);
  EXPECT_EQ(receipt.input_tokens, answer.usage().prompt_tokens);
  EXPECT_EQ(receipt.input_tokens, receipt.cached_tokens + receipt.prefill_tokens);
  EXPECT_EQ(receipt.cached_tokens, answer.usage().cached_tokens);
  EXPECT_EQ(receipt.output_tokens, answer.usage().completion_tokens);
  EXPECT_EQ(receipt.ttft_ms.has_value(), receipt.output_tokens > 0);
}

}  // namespace

void Answer::add(const Event& event) {
  EXPECT_FALSE(final) << "an event after the Final";
  if (const auto* prompt = std::get_if<Echo>(&event)) {
    EXPECT_TRUE(!echo && choices.empty()) << "an Echo that is not the first event";
    echo = *prompt;
  }
  if (const auto* vectors = std::get_if<Embeddings>(&event)) embeddings = *vectors;
  if (const auto* documents = std::get_if<Ranking>(&event)) ranking = *documents;
  if (const auto* last = std::get_if<Final>(&event)) {
    final = *last;
    check_receipt(*this);
    for (const ChoiceAnswer& choice : choices) EXPECT_TRUE(choice.finish_reason);
    EXPECT_FALSE(final->error && (embeddings || ranking)) << "an error after the answer";
  }
  const auto* delta = std::get_if<Delta>(&event);
  if (delta == nullptr) return;
  if (delta->choice >= std::ssize(choices)) choices.resize(delta->choice + 1);
  ChoiceAnswer& choice = choices[delta->choice];
  EXPECT_FALSE(choice.finish_reason) << "a delta after the choice's last";
  EXPECT_LE(delta->tokens.size(), 1U);
  EXPECT_TRUE(is_valid_utf8(delta->text));
  choice.tokens.insert(choice.tokens.end(), delta->tokens.begin(), delta->tokens.end());
  for (const TokenLogprobs& logprobs : delta->logprobs) {
    choice.logprobs.push_back(logprobs.chosen.logprob);
    for (const Logprob& alternative : logprobs.top) choice.logprobs.push_back(alternative.logprob);
  }
  choice.text += delta->text;
  choice.finish_reason = delta->finish_reason;
}

Answer read_all(Generation& generation, Answer so_far) {
  while (const std::optional<Event> event = generation.next()) so_far.add(*event);
  EXPECT_TRUE(so_far.final);
  return so_far;
}

Answer ask(Engine& engine, Request request) {
  return read_all(*engine.submit(std::move(request)));
}

Answer embed(Engine& engine, EmbeddingRequest request) {
  return read_all(*engine.embed(std::move(request)));
}

Answer rerank(Engine& engine, RerankRequest request) {
  return read_all(*engine.rerank(std::move(request)));
}

Error refusal(Engine& engine, const Request& request) {
  try {
    engine.submit(request);
  } catch (const Error& error) {
    return error;
  }
  return {Status::Ok, "accepted"};
}

std::vector<Answer> ask_together(Engine& engine, const std::vector<Request>& requests) {
  std::vector<std::unique_ptr<Generation>> generations(requests.size());
  std::ranges::transform(requests, generations.begin(), [&](const Request& request) { return engine.submit(request); });
  std::vector<Answer> answers(requests.size());
  std::ranges::transform(generations, answers.begin(), [](const auto& generation) { return read_all(*generation); });
  return answers;
}

EngineOptions tiny_options(std::string_view model) {
  return {.models = {{.source = fixture("models") / model}},
          .threads = 1,
          .memory = std::uint64_t{1} << 30,
          .speculate = Speculation::Off};
}

EngineOptions observed(EngineOptions options) {
  if (!options.telemetry) options.telemetry = std::make_shared<telemetry::Telemetry>();
  return options;
}

EngineOptions plain(EngineOptions options) {
  for (ModelOptions& model : options.models) {
    model.kv_tokens.reset();
    model.state_slots.reset();
  }
  return {.models = options.models,
          .threads = 1,
          .memory = options.memory,
          .cache_mode = CacheMode::Off,
          .speculate = Speculation::Off};
}

std::vector<Answer> alone(const std::vector<Request>& requests, const EngineOptions& options) {
  Engine engine(plain(options));
  std::vector<Answer> answers(requests.size());
  std::ranges::transform(requests, answers.begin(), [&](const Request& request) { return ask(engine, request); });
  return answers;
}

void expect_same(const std::vector<Answer>& answers, const std::vector<Answer>& expected) {
  ASSERT_EQ(answers.size(), expected.size());
  for (std::size_t i = 0; i < answers.size(); ++i) {
    EXPECT_EQ(answers[i].status(), Status::Ok) << "request " << i << ": " << answers[i].final->error->what();
    EXPECT_EQ(answers[i].choices, expected[i].choices) << "request " << i;
    EXPECT_EQ(answers[i].usage().prompt_tokens, expected[i].usage().prompt_tokens) << "request " << i;
    EXPECT_EQ(answers[i].usage().completion_tokens, expected[i].usage().completion_tokens) << "request " << i;
  }
}

void expect_all_pages_back(const EngineStats& stats) {
  EXPECT_EQ(stats.pages_in_use, 0);
  EXPECT_GT(stats.pages_free + stats.pages_cached, 0);
  EXPECT_EQ(stats.requests_waiting + stats.requests_running, 0);
}

std::vector<Token> random_tokens(int count, int seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = 3 + static_cast<Token>(random() % 500);
  return tokens;
}

std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Request greedy(Prompt prompt, int max_tokens) {
  return {.prompt = std::move(prompt),
          .sampling = {.temperature = 0},
          .max_tokens = max_tokens,
          .ignore_eos = true,
          .logprobs = 2};
}

Request seeded(Prompt prompt, int max_tokens, std::uint64_t seed) {
  Request request = greedy(std::move(prompt), max_tokens);
  request.sampling = {.temperature = 0.8F, .top_p = 0.95F, .repetition_penalty = 1.1F, .seed = seed};
  return request;
}

Request repetitive(Request request) {
  for (const Token token : {100, 101, 102}) request.sampling.logit_bias[token] = 50;
  return request;
}

class Simulation::PacedBackend final : public Backend {
 public:
  PacedBackend(std::unique_ptr<Backend> real, Simulation& simulation, double seconds_per_batch)
      : real_(std::move(real)), simulation_(simulation), seconds_per_batch_(seconds_per_batch) {}

  std::span<float> run(const Batch& batch) override {
    if (std::exchange(simulation_.fail_, false)) throw std::runtime_error("the device is lost");
    for (const Segment& segment : batch) {
      simulation_.most_logit_rows_ = std::max(simulation_.most_logit_rows_, segment.logit_rows);
    }
    const StepShape shape = shape_of(batch);
    simulation_.pass(
        simulation_.batches_.emplace_back(Timing{shape, seconds_per_batch_ * (1 + shape.tokens / 32.0)}).seconds);
    if (simulation_.in_batch) simulation_.in_batch();
    return real_->run(batch);
  }

  const Profile& profile() const override { return real_->profile(); }
  std::size_t page_bytes() const override { return real_->page_bytes(); }

  void read_page(PageId page, std::span<std::byte> bytes) const override {
    simulation_.pass(kSecondsPerPage);
    real_->read_page(page, bytes);
  }

  void write_page(PageId page, std::span<const std::byte> bytes) override {
    simulation_.pass(kSecondsPerPage);
    real_->write_page(page, bytes);
  }

  void copy_page(PageId from, PageId to) override {
    simulation_.pass(kSecondsPerPage);
    real_->copy_page(from, to);
  }

  std::size_t state_bytes(int position) const override { return real_->state_bytes(position); }

  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    simulation_.pass(kSecondsPerPage);
    real_->read_state(slot, position, bytes);
  }

  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    simulation_.pass(kSecondsPerPage);
    real_->write_state(slot, position, bytes);
  }

  void copy_state(StateSlot from, StateSlot to, int position) override {
    simulation_.pass(kSecondsPerPage);
    real_->copy_state(from, to, position);
  }

 private:
  static constexpr double kSecondsPerPage = 20e-6;

  std::unique_ptr<Backend> real_;
  Simulation& simulation_;
  double seconds_per_batch_;
};

Simulation::Simulation(const EngineOptions& options)
    : runtime_(observed(options)), model_(runtime_.load(0)), stepper_(runtime_, [this] { return time_; }) {
  const auto pace = [&](Network& network, double seconds_per_batch) {
    network.backend = std::make_unique<PacedBackend>(std::move(network.backend), *this, seconds_per_batch);
  };
  pace(model_.network, 0.03);
  if (model_.draft) pace(*model_.draft, 0.001);
  WarmUp warm_up(model_);
  while (!warm_up.advance([this] { return time_; })) continue;
  stepper_.add_model(0, model_, warm_up.spec());
  telemetry().set_cache_mode(options.cache_mode);
  batches_.clear();
  most_logit_rows_ = 0;
}

Simulation::~Simulation() = default;

std::shared_ptr<telemetry::Timeline> Simulation::begin(RequestType type) {
  std::shared_ptr<telemetry::Timeline> timeline = telemetry().begin({type, to_time_point(time_)});
  timeline->set_model(model_.info.name);
  return timeline;
}

std::unique_ptr<Generation> Simulation::submit(Request request) {
  request.timeline = begin(RequestType::Completion);
  return queue(prepare_request(std::move(request), model_));
}

std::unique_ptr<Generation> Simulation::embed(EmbeddingRequest request) {
  request.timeline = begin(RequestType::Embedding);
  return queue(prepare_request(request, model_, {}));
}

std::unique_ptr<Generation> Simulation::queue(PreparedRequest request) {
  const Clock::time_point now = to_time_point(time_);
  const auto prepared = std::make_shared<PreparedRequest>(std::move(request));
  if (prepared->deadline) *prepared->deadline += now - prepared->submitted;
  prepared->timeline->enter(Phase::Queue, now);
  const auto channel = std::make_shared<Channel>(std::make_shared<Doorbell>());
  stepper_.add({0, prepared, channel});
  return make_reader(prepared, channel);
}

bool Simulation::step() {
  const Stepper::Next next = stepper_.step();
  stepper_.audit();
  stepper_.deliver();
  if (!next.busy && next.wake_at) time_ = std::max(time_, *next.wake_at);
  return next.busy || next.wake_at;
}

std::vector<Answer> Simulation::run(const std::vector<Request>& requests) {
  std::vector<std::unique_ptr<Generation>> generations(requests.size());
  std::ranges::transform(requests, generations.begin(), [&](const Request& request) { return submit(request); });
  return finish(generations);
}

Answer Simulation::finish(std::unique_ptr<Generation> generation) {
  std::vector<std::unique_ptr<Generation>> generations;
  generations.push_back(std::move(generation));
  return finish(generations).front();
}

std::vector<Answer> Simulation::finish(const std::vector<std::unique_ptr<Generation>>& generations) {
  std::vector<Answer> answers(generations.size());
  for (bool more = true; more;) {
    more = step();
    for (std::size_t i = 0; i < answers.size(); ++i) {
      while (const std::optional<Event> event = generations[i]->poll()) answers[i].add(*event);
    }
  }
  for (const Answer& answer : answers) {
    if (!answer.final) throw std::logic_error("the engine went idle before a request had ended");
  }
  return answers;
}

}  // namespace tickwise::test
