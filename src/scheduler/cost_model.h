#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <tuple>

#include "program/program.h"
#include "scheduler/step_shape.h"

namespace tickwise {

// Predicts a batch's seconds on one back end. The terms are a floor for reading the weights, a cost per token that
// changes at 4, 8, 16 and 64 tokens, logit rows, KV positions read, pairs attended, fresh pages and recurrent states.
// They start from the Program's arithmetic on a nominal machine and are fitted to measurements. None is negative, so
// more work never predicts less.
class CostModel {
 public:
  CostModel(const ProgramCost& cost, std::uint64_t page_bytes, std::span<const Timing> warm_up);

  // 0 for an empty batch.
  double seconds(const StepShape& shape) const;
  // What `count` more tokens at this position add to a large batch.
  double bulk_seconds(int first_position, int count) const;

  void observe(const Timing& timing);
  // Forgets what it has observed, unless there are no timings. Old ones count like new ones and slow ones in full, so
  // that it predicts a long run's mean and not the next step.
  void fit_to_means(std::span<const Timing> timings);

 private:
  static constexpr int kTerms = 11;
  using Terms = std::array<double, kTerms>;

  // The recent mean of the batches of about one size and depth. The fit is to these and not to single steps,
  // so an hour of decoding does not erase what is known about prompts.
  struct Group {
    Terms terms{};
    double seconds = 0;
    int count = 0;
    int slow_streak = 0;
    std::int64_t last_seen = 0;
  };

  Group& group_of(const StepShape& shape);
  // As one of `group.count`.
  void add_to_mean(Group& group, const StepShape& shape, double seconds) const;
  Terms nominal_terms(const StepShape& shape) const;
  void record(const Timing& timing, bool trusted);
  void fit();

  Terms nominal_{};  // Seconds per unit of each term.
  Terms factors_{};  // This machine's multiples of them.
  std::map<std::tuple<int, int, bool, bool>, Group> groups_;
  std::int64_t observations_ = 0;
};

// The seconds of one kind of page op.
class PageOpCost {
 public:
  // Until this many are timed, the estimate may be far too low.
  static constexpr int kFirstSamples = 4;

  PageOpCost(std::uint64_t page_bytes, double nominal_bytes_per_second);

  double seconds() const { return seconds_; }
  bool is_measured() const { return count_ >= kFirstSamples; }
  void observe(double seconds);
  // Moves a little towards the nominal rate. An op that is avoided as too slow would otherwise never be timed again.
  void relax();

 private:
  double nominal_;
  double seconds_;
  int count_ = 0;
};

}  // namespace tickwise
