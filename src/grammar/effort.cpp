#include "grammar/effort.h"

#include <string>

namespace tickwise::grammar {
namespace {

thread_local EffortLimits effort_left;

}  // namespace

Effort::Effort(const EffortLimits& limits) : steps_(limits.steps) {
  effort_left = limits;
}

Effort::~Effort() {
  effort_left = {};
}

std::int64_t Effort::steps_taken() const {
  return steps_ - effort_left.steps;
}

void count_step() {
  constexpr std::int64_t kStepsPerClockReading = 256;
  if (--effort_left.steps % kStepsPerClockReading != 0) return;
  if (effort_left.steps <= 0) throw Failure("takes too much work to follow");
  if (effort_left.deadline && Clock::now() > *effort_left.deadline) throw Failure("takes too long to compile");
}

void count_growth(int amount) {
  effort_left.growth -= amount;
  if (effort_left.growth < 0) throw Failure("grows too large");
  count_step();
}

void count_bytes(std::size_t bytes) {
  if (bytes > effort_left.bytes) throw Failure("takes too much memory");
  effort_left.bytes -= bytes;
}

}  // namespace tickwise::grammar

// What scripts/xgrammar_library.py leaves for us to define.
namespace xgrammar {

void CountStep() {
  tickwise::grammar::count_step();
}

void CountGrowth(int amount) {
  tickwise::grammar::count_growth(amount);
}

void CheckHistory(std::size_t bytes) {
  using tickwise::grammar::Failure;
  if (bytes > tickwise::grammar::effort_left.history) throw Failure("takes too much memory to follow");
}

void CountBytes(std::size_t bytes) {
  tickwise::grammar::count_bytes(bytes);
}

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error("XGrammar: " + message);
}

// With the grammars that we write, it only warns of a string that passes its budget, which Matcher checks itself.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& /*message*/) {}

}  // namespace xgrammar
