#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "backends/cpu/cpu_backend.h"
#include "backends/logit_checks.h"
#include "backends/random_program.h"
#include "backends/reference/reference_backend.h"
#include "backends/state_program.h"
#include "support/errors.h"

namespace tickwise {
namespace {

using test::StateCase;

constexpr int kLength = 330;
constexpr int kPagesPerSequence = 11;
constexpr int kVocabulary = 75;
constexpr int kStep = 45;
constexpr int kDraft = 5;
constexpr BackendOptions kOptions = {.pages = 3 * kPagesPerSequence,
                                     .max_tokens = kStep,
                                     .max_logit_rows = kStep,
                                     .state_slots = 4,
                                     .max_tentative = kDraft,
                                     .max_context = 1024};

// A sequence on its way through a back end, beside the logits that it has in one step, alone and without rings.
struct Sequence {
  std::vector<Token> tokens;
  std::vector<float> alone;
  std::vector<PageId> pages;
  StateSlot slot = 0;
  int position = 0;
  std::vector<Token> fed;
  int right = 0;  // How many of `fed` are its own tokens.

  // The next `accepted` tokens, then `rejected` others. It moves past the first.
  Segment next(int accepted, int rejected = 0, int tentative = 0) {
    fed.assign(tokens.begin() + position, tokens.begin() + position + accepted);
    for (int i = 0; i < rejected; ++i)
      fed.push_back((tokens[(position + accepted + i) % tokens.size()] + 1) % kVocabulary);
    right = accepted;
    position += accepted;
    return {fed, position - accepted, accepted + rejected, pages, slot, tentative};
  }
};

class StateTest : public ::testing::TestWithParam<StateCase> {
 protected:
  std::unique_ptr<Backend> make(Isa isa, BackendOptions options, ThreadPool& pool) const {
    options.kv_type = GetParam().kv_type;
    auto backend =
        isa == Isa::Scalar ? make_reference_backend(program_, options) : make_cpu_backend(program_, options, isa, pool);
    // Slots start as NaN, so reading what another sequence left there shows.
    const std::vector<std::byte> dirt(backend->state_bytes(1000), std::byte{0xFF});
    for (StateSlot slot = 0; slot < options.state_slots; ++slot) backend->write_state(slot, 1000, dirt);
    return backend;
  }

  Sequence sequence(Isa isa, std::vector<Token> tokens, int index) {
    Sequence made{.tokens = std::move(tokens), .pages = std::vector<PageId>(kPagesPerSequence), .slot = index};
    std::iota(made.pages.begin(), made.pages.end(), index * kPagesPerSequence);
    const auto backend = make(
        isa, {.pages = kOptions.pages, .max_tokens = kLength, .max_logit_rows = kLength, .state_slots = 1}, single_);
    const std::span<float> logits = backend->run({{made.tokens, 0, kLength, made.pages, 0}});
    made.alone.assign(logits.begin(), logits.end());
    return made;
  }

  // Runs the segments that `sequences` have just made, and compares the rows of their own tokens.
  static void expect_rows(Backend& backend, const Batch& batch, const std::vector<const Sequence*>& sequences) {
    const float* row = backend.run(batch).data();
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const Sequence& sequence = *sequences[index];
      ASSERT_TRUE(std::equal(row, row + sequence.right * kVocabulary,
                             sequence.alone.begin() + batch[index].first_position * kVocabulary))
          << "from position " << batch[index].first_position << ", " << batch[index].tentative << " tentative";
      row += batch[index].logit_rows * kVocabulary;
    }
  }

  static void advance(Backend& backend, Sequence& sequence, int end) {
    while (sequence.position < end && !HasFatalFailure())
      expect_rows(backend, {sequence.next(std::min(kStep, end - sequence.position))}, {&sequence});
  }

  test::RandomWeights random_{7};
  const Program program_ = test::state_program(GetParam(), random_);
  const std::vector<Token> tokens_ = random_.tokens(kLength, kVocabulary);
  ThreadPool single_{1};
  ThreadPool several_{3};
};

TEST_P(StateTest, AgreesWithTheReference) {
  const Sequence expected = sequence(Isa::Scalar, tokens_, 0);
  for (const Isa isa : test::tuned_isas()) {
    SCOPED_TRACE(isa_name(isa));
    test::expect_close_rows(sequence(isa, tokens_, 0).alone, expected.alone, kVocabulary,
                            {GetParam().kv_type == KvType::F16 ? 1e-3 : 5e-3});
  }
}

TEST_P(StateTest, ChunksNeighboursDraftsAndThreadsChangeNoBit) {
  std::mt19937 random(8);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(isa_name(isa));
    const auto backend = make(isa, kOptions, several_);
    std::vector<Sequence> sequences;
    sequences.reserve(3);
    for (int index = 0; index < 3; ++index)
      sequences.push_back(sequence(isa, random_.tokens(kLength, kVocabulary), index));
    while (sequences[0].position < kLength) {
      Batch batch;
      std::vector<const Sequence*> members;
      for (Sequence& sequence : sequences) {
        if (below(4) == 0) continue;
        if (sequence.position == kLength) sequence.position = 0;
        const int draft = below(kDraft + 1);
        const int rejected = below(draft + 1);
        const int firm = 1 + below(below(3) == 0 ? kStep / 3 - kDraft : 1);
        const int accepted = std::min(firm + draft - rejected, kLength - sequence.position);
        batch.push_back(sequence.next(accepted, rejected, std::min(draft, accepted + rejected)));
        members.push_back(&sequence);
      }
      ASSERT_NO_FATAL_FAILURE(expect_rows(*backend, batch, members));
    }
  }
}

// As a draft model runs: one token a step, all of them tentative.
TEST_P(StateTest, ADraftOverSeveralStepsRollsBackToEveryLength) {
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(isa_name(isa));
    const auto backend = make(isa, kOptions, several_);
    Sequence one = sequence(isa, tokens_, 0);
    for (int accepted = 0; accepted <= kDraft; ++accepted) {
      const int start = one.position;
      for (int drafted = 1; drafted <= kDraft; ++drafted) {
        const bool right = drafted <= accepted;
        ASSERT_NO_FATAL_FAILURE(expect_rows(*backend, {one.next(right, !right, drafted)}, {&one}));
        one.position = start + drafted;
      }
      one.position = start + accepted;
      ASSERT_NO_FATAL_FAILURE(advance(*backend, one, one.position + kStep));
    }
  }
}

TEST_P(StateTest, CopiedAndRestoredStateChangesNoBit) {
  BackendOptions other_options = kOptions;
  other_options.max_tokens = 2 * kStep;
  other_options.max_tentative = 0;
  for (const Isa isa : available_isas()) {
    const Sequence fresh = sequence(isa, tokens_, 0);
    for (const int position : {2, 64, 277}) {
      SCOPED_TRACE(std::string(isa_name(isa)) + " at " + std::to_string(position));
      const auto backend = make(isa, kOptions, several_);
      Sequence first = fresh;
      advance(*backend, first, position - 2);
      expect_rows(*backend, {first.next(2, 3, 4)}, {&first});

      // The fork shares the whole pages, so attention reads those together.
      Sequence fork = first;
      fork.slot = 3;
      const int whole = position / kPageTokens;
      std::iota(fork.pages.begin() + whole, fork.pages.end(), kPagesPerSequence);
      backend->copy_page(first.pages[whole], fork.pages[whole]);
      backend->copy_state(first.slot, fork.slot, position);

      Sequence restored = first;
      restored.slot = 1;
      const auto other = make(isa, other_options, single_);
      std::vector<std::byte> bytes(backend->state_bytes(position));
      backend->read_state(first.slot, position, bytes);
      other->write_state(restored.slot, position, bytes);
      bytes.resize(backend->page_bytes());
      for (PageId page = 0; page <= whole; ++page) {
        backend->read_page(page, bytes);
        other->write_page(page, bytes);
      }

      expect_rows(*backend, {first.next(1), fork.next(kStep - 1)}, {&first, &fork});
      advance(*other, restored, position + kStep);
    }
  }
}

TEST_P(StateTest, TheFootprintHoldsAStateAndPagesHoldNoRing) {
  BackendOptions options = kOptions;
  options.kv_type = GetParam().kv_type;
  BackendOptions no_rings = options;
  no_rings.max_context = 0;
  EXPECT_TRUE(needs_state_slots(program_, options));
  EXPECT_EQ(needs_state_slots(program_, no_rings), GetParam().delta.value_heads > 0);
  const int paged_layers = (GetParam().window == 0) + (GetParam().second_window == 0);
  for (const Isa isa : {Isa::Scalar, test::tuned_isas().back()}) {
    const auto backend = make(isa, options, single_);
    const BackendFootprint footprint =
        isa == Isa::Scalar ? reference_footprint(program_, options) : cpu_footprint(program_, options, 1);
    EXPECT_EQ(2 * backend->page_bytes(), paged_layers * make(isa, no_rings, single_)->page_bytes());
    EXPECT_GE(footprint.per_page, backend->page_bytes());
    EXPECT_EQ(footprint.per_page == 0, paged_layers == 0);
    EXPECT_EQ(backend->state_bytes(300), backend->state_bytes(1001));
    EXPECT_GE(footprint.per_state_slot, backend->state_bytes(300));
    EXPECT_GE(backend->state_bytes(300), cost_of(program_).recurrent_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, StateTest, ::testing::ValuesIn(test::state_cases()),
                         [](const auto& given) { return given.param.name; });

// Attention's error would hide a small one here.
TEST(GatedDelta, AloneAgreesWithTheReferenceToFloatPrecision) {
  test::RandomWeights random(9);
  Program program = test::state_program({"", test::delta_shape(2, 4, 128, 128, 4)}, random);
  std::erase_if(program.ops, [](const Op& op) { return std::holds_alternative<Attention>(op); });
  const std::vector<Token> tokens = random.tokens(kStep, kVocabulary);
  const std::vector<PageId> pages = {0, 1};
  const Batch batch = {{tokens, 0, kStep, pages, 0}};
  const auto reference = make_reference_backend(program, kOptions);
  const std::span<float> expected = reference->run(batch);
  ThreadPool pool(5);
  for (const Isa isa : test::tuned_isas()) {
    SCOPED_TRACE(isa_name(isa));
    const auto backend = make_cpu_backend(program, kOptions, isa, pool);
    test::expect_close_rows(backend->run(batch), expected, kVocabulary, {3e-5});
    const OpWork work = backend->profile()[Op(GatedDelta{}).index()];
    EXPECT_EQ(work.operations, 2 * kStep * (7 * 4 * 128 * 128 + 2 * 4 * 1024));
    EXPECT_EQ(work.bytes, 2 * cost_of(program).recurrent_bytes + 2 * 4 * 1024 * sizeof(float));
  }
  EXPECT_EQ(cost_of(program).recurrent_bytes, 2 * 4 * 128 * 128 * sizeof(float));
}

TEST(StateSlots, AWindowGetsARingOnlyIfThatSavesHalf) {
  const KvState state = {1, 16, 1024};
  EXPECT_EQ(ring_pages(state, {.max_tokens = 512, .max_context = 3136}), 49);
  EXPECT_EQ(ring_pages(state, {.max_tokens = 512, .max_context = 3135}), 0);
  EXPECT_EQ(ring_pages({1, 16, 0}, {.max_tokens = 512, .max_context = 1 << 20}), 0);
}

TEST(StateSlots, RefuseWhatTheyCannotResume) {
  test::RandomWeights random(10);
  const auto backend = make_reference_backend(test::state_program(test::state_cases()[0], random), kOptions);
  const std::vector<Token> tokens = random.tokens(10, kVocabulary);
  const std::vector<PageId> pages = {0};
  const auto segment = [&](int position, int count, StateSlot slot, int tentative) {
    return Segment{std::span(tokens).first(count), position, 0, pages, slot, tentative};
  };
  backend->run({segment(0, 10, 1, 3)});
  EXPECT_REFUSED(backend->run({segment(0, 1, kNoStateSlot, 0)}), "state slot -1");
  EXPECT_REFUSED(backend->run({segment(0, 1, 4, 0)}), "state slot 4, and has 4");
  EXPECT_REFUSED(backend->run({segment(0, 1, 2, 0), segment(0, 1, 2, 0)}), "two segments");
  EXPECT_REFUSED(backend->run({segment(6, 1, 1, 0)}), "from position 7 to 10, not at 6");
  EXPECT_REFUSED(backend->run({segment(11, 1, 1, 0)}), "not at 11");
  EXPECT_REFUSED(backend->run({segment(10, 10, 1, 6)}), "5 tentative tokens, not 6");
  EXPECT_REFUSED(backend->run({segment(8, 1, 1, 3)}), "2 tentative tokens, not 3");
  EXPECT_REFUSED(backend->write_state(0, 10, {}), "not a state");
  backend->copy_state(1, 0, 8);
  EXPECT_REFUSED(backend->copy_state(1, 0, 9), "from position 8 to 8");
}

}  // namespace
}  // namespace tickwise
