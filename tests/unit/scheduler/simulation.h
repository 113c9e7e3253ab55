#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "scheduler/scheduler.h"

namespace tickwise::test {

// A model and the machine that it runs on. By default SmolLM2-1.7B as Q4_K_M on two cores.
struct Machine {
  double scale = 1;  // Of the model's size, and so of its times.

  double seconds(const StepShape& shape) const;
  // With the engine's usual warm-up.
  ExecutorSpec spec(int pages, int state_slots = 0) const;
  ExecutorSpec encoder_spec() const;
};

// Tokens that no other `name` starts with.
std::vector<Token> fresh(int name, int count);
std::vector<Token> operator+(std::vector<Token> a, const std::vector<Token>& b);

// A scheduler with a fake engine. A page's slot holds a hash of the scope and of all tokens up to its position, and the
// next token is a function of that. Every step checks each slot that it reads, and throws at a wrong one.
// A state slot holds the same hash, for its last position and for the tentative ones before it.
class Simulation {
 public:
  using Page = std::array<std::uint64_t, kPageTokens>;

  struct Choice {
    std::vector<Token> tokens;          // The prompt and the output.
    std::vector<std::uint64_t> states;  // What each position's slot must hold.
    std::vector<double> times;          // Of each output token.
    int rows = 0;                       // The end of the positions that have had a row.
    bool finished = false;
  };

  struct Client {
    Submission submission;
    double sent = 0;
    std::vector<Choice> choices;
    bool paused = false;
    bool expired = false;
    double ended = 0;
    std::optional<RequestReport> report;  // Set when it has ended.

    double first_token() const { return choices[0].times.at(0) - sent; }
    double worst_gap() const;
  };

  explicit Simulation(const SchedulerOptions& options = {}, std::uint64_t seed = 1);

  void add_model(ModelId id, const ModelSpec& spec, Machine machine = {});
  // Model 0 with this many pages.
  void add_default_model(int pages) { add_model(0, {.target = Machine().spec(pages)}); }

  // Fills in the id.
  RequestId submit(Submission submission);
  RequestId submit(std::vector<Token> prompt, int max_tokens) {
    return submit({.prompt = std::move(prompt), .max_tokens = max_tokens});
  }
  void end(RequestId id);
  void pause(RequestId id, bool paused);
  const Client& operator[](RequestId id) const { return clients.at(id); }

  // The plan's page lists are no longer valid.
  Plan step();
  // Steps until there is nothing to do.
  void run();
  // Submits a request and runs until all have ended.
  RequestReport complete(Submission submission);

  Scheduler scheduler;
  // Counted from the plans, and from the reports of the requests that have ended.
  struct {
    std::int64_t computed_tokens = 0;
    int preemptions = 0;
    int drafted_tokens = 0;
    int accepted_tokens = 0;
  } totals;
  std::map<RequestId, Client> clients;
  std::vector<RequestId> active;
  std::map<PageKey, std::pair<PageLabel, Page>> store;
  std::array<int, 3> page_ops{};  // Those that were done, by kind.
  std::array<int, 3> state_ops{};
  double now = 0;
  std::mt19937_64 random;

  int vocabulary = 30000;
  double noise = 0;  // A step takes up to this share longer.
  double restore_seconds = 0.002;
  double save_seconds = 0.001;
  double first_touch_seconds = 0;       // Added to the batch that first writes a page.
  std::optional<double> guess_quality;  // The chance that a guess is right. When set, drafts are offered.
  double stop_chance = 0;
  double store_fault_chance = 0;
  double batch_fault_chance = 0;
  bool store_busy = false;

  bool chance(double p) { return p > 0 && static_cast<double>(random() >> 11) * 0x1p-53 < p; }

 private:
  using StateByPosition = std::map<int, std::uint64_t>;  // Where a slot can resume.
  struct Backend {
    Backend(const ExecutorSpec& executor, Machine runs_on)
        : spec(executor), machine(runs_on), pages(spec.pages), slots(spec.state_slots) {}

    ExecutorSpec spec;
    Machine machine;
    std::vector<Page> pages;
    std::vector<StateByPosition> slots;
  };
  struct FakeModel {
    Backend target;
    std::optional<Backend> draft;
  };

  Choice& choice(SequenceId id) { return clients.at(id.request).choices.at(id.choice); }
  void check_standings(const Plan& plan) const;
  Token sample(std::uint64_t state, int choice) const;
  std::vector<Token> guess(SequenceId id, int count);
  PageOpResult use_store(const PageOp& op, Page& page);
  PageOpResult carry_out(Backend& backend, const PageOp& op);
  PageOpResult carry_out_on_state(Backend& backend, const PageOp& op);
  ModelStepResult carry_out(ModelStep& step);
  void run_draft_model(Backend& draft, ModelStep& step, ModelStepResult& result);
  // Returns the state after each token of each segment.
  std::vector<std::vector<std::uint64_t>> run_batch(Backend& backend, const Batch& batch,
                                                    const std::vector<SequenceId>& owners);
  void verify_input(const Work& work);
  WorkResult verify(const Work& work, const std::vector<std::uint64_t>& states);

  std::map<ModelId, FakeModel> models_;
  RequestId last_id_ = 0;
};

}  // namespace tickwise::test
