#include <gtest/gtest.h>

#include "simulation.h"

namespace tickwise::test {
namespace {

struct Setting {
  const char* name;
  CacheMode mode;
  bool write_through;
  int steps;
  bool state_and_inputs = false;
};

// Two small pools under constant pressure. The second model has a draft model and cramped batches.
// With `state_and_inputs` all three have few state slots, there is an encoder too, and some requests are of inputs.
// --gtest_random_seed=N gives another run.
class RandomRun : public testing::TestWithParam<Setting> {
 protected:
  static constexpr std::array<int, 2> kPages = {14, 8};
  static constexpr std::array<int, 2> kStateSlots = {9, 3};
  static constexpr ModelId kEncoder = 2;
  static constexpr int kEncoderTokens = 100;

  RandomRun()
      : sim({.cache_mode = GetParam().mode, .write_through = GetParam().write_through},
            GetParam().steps + GTEST_FLAG_GET(random_seed)) {
    sim.vocabulary = 3;  // So that answers share prefixes too.
    sim.noise = 0.3;
    sim.stop_chance = 0.004;
    sim.store_fault_chance = 0.05;
    sim.batch_fault_chance = 0.002;
    sim.add_model(0, {.target = Machine().spec(kPages[0], state_slots(0)), .fingerprint = "large"});
    add_second_model();
    if (!GetParam().state_and_inputs) return;
    ModelSpec encoder{.target = Machine{0.1}.encoder_spec(), .fingerprint = "encoder"};
    encoder.target.max_tokens = kEncoderTokens;
    sim.add_model(kEncoder, encoder, Machine{0.1});
  }

  static int state_slots(ModelId model) { return GetParam().state_and_inputs ? kStateSlots[model] : 0; }

  void add_second_model() {
    ModelSpec spec{.target = Machine{0.5}.spec(kPages[1], state_slots(1)),
                   .draft = Machine{0.03}.spec(7, state_slots(1) / 2),
                   .fingerprint = "small"};
    spec.target.max_tokens = 24;
    spec.target.max_logit_rows = 5;
    spec.draft->max_tokens = 40;
    spec.draft->max_logit_rows = 2;
    sim.add_model(1, spec, Machine{0.5});
  }

  int below(int limit) { return static_cast<int>(sim.random() % limit); }
  RequestId any_request() { return sim.active[below(static_cast<int>(sim.active.size()))]; }

  // Adds boundaries, or turns the prompt into inputs that start alike.
  void vary(Submission& request) {
    const int length = static_cast<int>(request.prompt.size());
    for (int count = below(6); count > 0; --count) request.boundaries.push_back(below(length + 2));
    if (!sim.chance(0.2)) return;
    if (sim.chance(0.5)) request.model = kEncoder;
    const int longest = request.model == kEncoder ? std::min(length, kEncoderTokens) : length;
    for (int count = 1 + below(request.model == kEncoder ? 12 : 3); count > 0; --count) {
      request.inputs.emplace_back(request.prompt.begin(), request.prompt.begin() + 1 + below(longest));
    }
    request.every_row = sim.chance(0.2);
    request.scores_prompt = false;
    request.prompt.clear();
    request.choices = 1;
  }

  // Mostly a part of an earlier text, so that prompts meet and part at any position.
  void submit() {
    Submission request{.model = below(2)};
    const int pool_tokens = kPages[request.model] * kPageTokens;
    std::vector<Token>& text = texts[below(texts.size())];
    request.prompt = text;
    if (sim.chance(0.6)) request.prompt.resize(below(static_cast<int>(text.size()) + 1));
    for (int more = sim.chance(0.3) ? 0 : below(70); more > 0 || request.prompt.empty(); --more) {
      request.prompt.push_back(below(3));
    }
    if (std::ssize(request.prompt) > pool_tokens) request.prompt.resize(pool_tokens - below(3));
    const int room = pool_tokens + 1 - static_cast<int>(request.prompt.size());
    request.max_tokens = std::min(room, 1 + below(sim.chance(0.15) ? 300 : 20));
    request.choices = sim.chance(0.2) ? 2 + below(4) : 1;
    request.priority = static_cast<Priority>(below(3));
    request.caller = {.name = std::to_string(below(3)), .cache_group = sim.chance(0.1) ? "other" : ""};
    request.cache_salt = sim.chance(0.1) ? "salt" : "";
    if (sim.chance(0.1)) request.deadline = sim.now + below(50) * 0.1;
    request.scores_prompt = sim.chance(0.1);
    text = request.prompt;
    if (GetParam().state_and_inputs) vary(request);
    for (int copies = sim.chance(0.2) ? 3 : 1; copies > 0; --copies) sim.submit(request);
  }

  void disturb() {
    if (sim.active.size() < 8 && sim.chance(0.15)) submit();
    if (!sim.active.empty() && sim.chance(0.01)) sim.end(any_request());
    if (!sim.active.empty() && sim.chance(0.1)) sim.pause(any_request(), sim.chance(0.25));
    if (sim.chance(0.01)) sim.guess_quality = below(11) / 10.0;
    if (sim.chance(0.05)) sim.store_busy = sim.chance(0.2);
    while (sim.store.size() > 60) {
      const auto victim = std::next(sim.store.begin(), below(60));
      if (sim.chance(0.9)) sim.scheduler.forget_snapshots({&victim->second.first, 1});
      sim.store.erase(victim);
    }
    if (sim.chance(0.0005)) {
      for (const RequestId id : std::vector(sim.active)) {
        if (sim[id].submission.model == 1) sim.end(id);
      }
      sim.scheduler.remove_model(1);
      add_second_model();
    }
  }

  void collect_ended() {
    std::erase_if(sim.clients, [&](const auto& entry) {
      const Simulation::Client& client = entry.second;
      if (!client.report) return false;
      const Submission& request = client.submission;
      std::size_t tokens = request.prompt.size();
      for (const std::vector<Token>& input : request.inputs) tokens += input.size();
      const bool reuses = !request.every_row && !request.scores_prompt && request.model != kEncoder;
      EXPECT_LT(client.report->cached_tokens, reuses ? tokens : 1);
      EXPECT_LE(client.report->restored_tokens, client.report->cached_tokens);
      EXPECT_TRUE(client.report->preemptions > 0 || client.report->recomputed_tokens == 0);
      cached += client.report->cached_tokens;
      restored += client.report->restored_tokens;
      expired += client.expired ? 1 : 0;
      if (sim.chance(0.3)) texts[below(texts.size())] = client.choices.back().tokens;
      return true;
    });
  }

  Simulation sim;
  std::array<std::vector<Token>, 5> texts;
  int cached = 0;
  int restored = 0;
  int expired = 0;
};

TEST_P(RandomRun, EveryPageIsRightAfterEveryStep) {
  for (int steps = 0; steps < GetParam().steps;) {
    disturb();
    if (!sim.step().steps.empty()) ++steps;
    collect_ended();
    for (const ModelId model : {0, 1}) {
      const PageCounts pages = sim.scheduler.pages(model).counts();
      ASSERT_EQ(pages.free + pages.in_use + pages.cached, kPages[model]);
      const PageCounts slots = sim.scheduler.state_slots(model);
      ASSERT_EQ(slots.free + slots.in_use + slots.cached, state_slots(model));
      ASSERT_LE(slots.in_use, running_sequences(state_slots(model)));
    }
    ASSERT_LE(sim.scheduler.waiting(), std::ssize(sim.active));
  }
  sim.store_busy = false;
  for (const RequestId id : sim.active) sim.pause(id, false);
  sim.run();

  const auto& stats = sim.totals;
  const CacheMode mode = GetParam().mode;
  EXPECT_TRUE(sim.active.empty());
  EXPECT_EQ(sim.scheduler.waiting(), 0);
  for (const ModelId model : {0, 1}) EXPECT_EQ(sim.scheduler.pages(model).counts().in_use, 0);
  EXPECT_EQ(sim.scheduler.pages(0).counts().cached > 0, mode == CacheMode::Live || mode == CacheMode::LiveAndSnapshot);
  // The run reached everything that it is meant to.
  EXPECT_EQ(cached > 0, mode != CacheMode::Off);
  EXPECT_EQ(restored > 0, mode == CacheMode::Snapshot || mode == CacheMode::LiveAndSnapshot);
  EXPECT_GT(expired, 10);
  EXPECT_GT(stats.preemptions, 50);
  EXPECT_GT(stats.accepted_tokens, 100);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens + 100);
  EXPECT_GT(sim.page_ops[static_cast<int>(PageOp::Kind::Copy)], 100);
  if (!GetParam().state_and_inputs) return;
  for (const ModelId model : {0, 1}) EXPECT_EQ(sim.scheduler.state_slots(model).in_use, 0);
  EXPECT_GT(sim.state_ops[static_cast<int>(PageOp::Kind::Copy)], 50);
  EXPECT_EQ(sim.state_ops[static_cast<int>(PageOp::Kind::Restore)] > 10, restored > 0);
}

// 100,000 steps in each.
INSTANTIATE_TEST_SUITE_P(CacheModes, RandomRun,
                         testing::Values(Setting{"Off", CacheMode::Off, false, 10000},
                                         Setting{"Live", CacheMode::Live, false, 20000},
                                         Setting{"Snapshot", CacheMode::Snapshot, false, 20000},
                                         Setting{"Both", CacheMode::LiveAndSnapshot, false, 24000},
                                         Setting{"WriteThrough", CacheMode::LiveAndSnapshot, true, 26000}),
                         [](const auto& setting) { return setting.param.name; });

INSTANTIATE_TEST_SUITE_P(StateAndInputs, RandomRun,
                         testing::Values(Setting{"Off", CacheMode::Off, false, 10000, true},
                                         Setting{"Live", CacheMode::Live, false, 20000, true},
                                         Setting{"Snapshot", CacheMode::Snapshot, false, 20000, true},
                                         Setting{"Both", CacheMode::LiveAndSnapshot, false, 24000, true},
                                         Setting{"WriteThrough", CacheMode::LiveAndSnapshot, true, 26000, true}),
                         [](const auto& setting) { return setting.param.name; });

}  // namespace
}  // namespace tickwise::test
