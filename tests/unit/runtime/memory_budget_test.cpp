#include "runtime/memory_budget.h"

#include <random>

#include "base/ids.h"
#include "runtime/sizes.h"
#include "support/errors.h"

namespace tickwise {
namespace {

// About SmolLM2-1.7B in four bits. One context of it takes 1.5 GiB.
MemoryDemand model() {
  return {.name = "big", .weights = kGiB, .scratch = 100 * kMiB, .per_page = 6 * kMiB, .own_context = 8192};
}

MemoryDemand later() {
  MemoryDemand demand = model();
  demand.optional = true;
  return demand;
}

TEST(MemoryBudget, TheDefaultPoolIsGenerousButLeavesMemoryOver) {
  const Allotment on_a_laptop = MemoryBudget(8 * kGiB, 4).allot(model(), {});
  EXPECT_EQ(on_a_laptop.context, 8192);
  EXPECT_GT(on_a_laptop.pages * kPageTokens, 2 * 8192);
  EXPECT_LT(on_a_laptop.bytes, 6 * kGiB);
  EXPECT_EQ(MemoryBudget(1024 * kGiB, 4).allot(model(), {}).pages * kPageTokens, 65536);
}

TEST(MemoryBudget, TheContextIsTheMostThatFits) {
  const MemoryBudget budget(2 * kGiB, 4);
  const Allotment allotment = budget.allot(model(), {});
  EXPECT_EQ(allotment.context, allotment.pages * kPageTokens);
  EXPECT_LE(allotment.bytes + budget.reserve(), 2 * kGiB);
  EXPECT_GT(allotment.bytes + budget.reserve() + model().per_page, 2 * kGiB);
}

TEST(MemoryBudget, OptionsFixThePoolAndTheContext) {
  const MemoryBudget budget(8 * kGiB, 4);
  MemoryDemand demand = model();
  demand.kv_tokens = 2040;
  EXPECT_EQ(budget.allot(demand, {}).pages, 64);
  EXPECT_EQ(budget.allot(demand, {}).context, 2048);
  demand.max_context = 1000;
  EXPECT_EQ(budget.allot(demand, {}).context, 1000);
}

TEST(MemoryBudget, AModelThatCannotFitIsRefusedWithTheArithmetic) {
  MemoryDemand demand = model();
  demand.max_context = 8192;
  EXPECT_REFUSED(MemoryBudget(2 * kGiB, 4).allot(demand, {}),
                 "model 'big' does not fit in the memory budget of 2.00 GiB (--memory): weights 1.00 GiB + KV cache "
                 "for 8192 tokens 1.50 GiB + scratch 100 MiB + reserve 180 MiB = 2.77 GiB");
  EXPECT_REFUSED(MemoryBudget(2 * kGiB, 4).allot(model(), std::vector{model()}), "other models 1.19 GiB");
}

TEST(MemoryBudget, StateSlotsServeSixteenStreamsWhereMemoryAllows) {
  MemoryDemand hybrid = model();
  hybrid.per_page = kMiB / 2;
  hybrid.per_state_slot = 50 * kMiB;
  hybrid.own_context = 262144;
  const auto allot = [&](std::uint64_t total) { return MemoryBudget(total, 4).allot(hybrid, {}); };
  EXPECT_EQ(allot(64 * kGiB).state_slots, kGenerousStateSlots);
  EXPECT_EQ(allot(4 * kGiB).state_slots, kCrowdStateSlots);
  EXPECT_GT(allot(4 * kGiB).context, 65536);
  EXPECT_EQ(allot(1600 * kMiB).state_slots, kFewStateSlots);
  EXPECT_GE(allot(1600 * kMiB).context, 4096);
  EXPECT_EQ(allot(1350 * kMiB).state_slots, 1);
  hybrid.state_slots = 100;
  EXPECT_REFUSED(allot(4 * kGiB), "state slots (100) 4.88 GiB");
}

TEST(MemoryBudget, AnEncoderHasItsWholeContextAndNoPool) {
  MemoryDemand encoder = model();
  encoder.per_page = 0;
  EXPECT_THAT(MemoryBudget(2 * kGiB, 4).allot(encoder, {}), ::testing::FieldsAre(0, 8192, 1124 * kMiB, 0));
}

TEST(MemoryBudget, RoomIsLeftForALaterModelWhereBothAreUseful) {
  MemoryBudget budget(5 * kGiB, 4);
  const Allotment first = budget.allot(model(), std::vector{later()});
  budget.take(first);
  EXPECT_NEAR(budget.allot(model(), {}).pages, first.pages, 1);
  EXPECT_GE(first.context, 4096);
}

TEST(MemoryBudget, ModelsThatDoNotFitTogetherCanTakeTurns) {
  MemoryBudget budget(3 * kGiB, 4);
  const Allotment first = budget.allot(model(), std::vector{later()});
  EXPECT_EQ(first.context, 8192);
  budget.take(first);
  EXPECT_REFUSED(budget.allot(model(), {}), "other models");
  budget.give_back(first);
  EXPECT_EQ(budget.allot(model(), {}).context, 8192);
}

TEST(MemoryBudget, ModelsAcceptedAtStartAllFitWithinIt) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    MemoryBudget budget((1 + random() % 24) * kGiB, 8);
    std::vector<MemoryDemand> models(1 + random() % 4, model());
    for (MemoryDemand& demand : models) {
      demand.weights = (1 + random() % 4000) * kMiB;
      demand.per_page = (1 + random() % 8) * kMiB;
      demand.own_context = 256 << random() % 10;
      if (random() % 2 == 0) demand.per_state_slot = (1 + random() % 200) * kMiB;
      if (random() % 4 == 0) demand.max_context = 2 + random() % 9000;
      if (random() % 4 == 0) demand.kv_tokens = 9002 + random() % 9000;
    }
    budget.set_aside_for_snapshots(budget.default_for_snapshots(models));
    const auto allot = [&](std::size_t i) { return budget.allot(models[i], std::span(models).subspan(i + 1)); };
    if (test::error_of([&] { allot(0); }).starts_with("model")) continue;

    ++accepted;
    std::uint64_t used = budget.reserve() + budget.for_snapshots();
    for (std::size_t i = 0; i < models.size(); ++i) {
      const Allotment allotment = allot(i);
      ASSERT_LE(allotment.context, allotment.pages * kPageTokens);
      ASSERT_EQ(allotment.context, models[i].max_context.value_or(allotment.context));
      budget.take(allotment);
      used += allotment.bytes;
    }
    ASSERT_LE(used, budget.total());
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace tickwise
