#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include "base/clock.h"

namespace tickwise::grammar {

struct EffortLimits {
  std::int64_t steps = INT64_MAX;   // Each takes some tens of nanoseconds.
  std::int64_t growth = INT64_MAX;  // States, edges and expressions that are made.
  std::size_t bytes = SIZE_MAX;     // Of the masks that are compiled.
  std::size_t history = SIZE_MAX;   // Bytes that a parser keeps of the text that it has read.
  std::optional<Clock::time_point> deadline;
};

// A grammar that cannot be compiled or followed. Its text completes "the grammar ...".
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// While it lives, this thread's grammar work, XGrammar's included, throws Failure once it passes a limit.
class Effort {
 public:
  explicit Effort(const EffortLimits& limits);
  ~Effort();
  Effort(const Effort&) = delete;
  Effort& operator=(const Effort&) = delete;

  std::int64_t steps_taken() const;

 private:
  std::int64_t steps_;
};

void count_step();
void count_growth(int amount = 1);
void count_bytes(std::size_t bytes);

}  // namespace tickwise::grammar
