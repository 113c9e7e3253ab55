#include "scheduler/order.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace tickwise::sched {
namespace {

// Waiting this long raises a sequence by one class, and ends its giving way to shorter ones.
constexpr double kAgeingSeconds = 10;
// Between callers a class is only a head start of this much engine time, so that none can take all by asking for it.
constexpr double kClassSeconds = 2;
// The most that a caller can save up by using less than the others. It must outweigh two classes.
constexpr double kMostCredit = 2.5 * kClassSeconds;
// The oldest admitted prompt goes first once in this many steps, whatever else arrives.
constexpr int kStepsPerGuaranteedTurn = 8;

void limit_credit(SchedulerState& state) {
  double most = 0;
  for (const auto& [name, account] : state.accounts) most = std::max(most, account.seconds);
  for (auto& [name, account] : state.accounts) account.seconds = std::max(account.seconds, most - kMostCredit);
}

// Lower goes first. Waiting counts only while no older prompt of the same caller is under way: otherwise a backlog
// would have every prompt started and none finished.
auto rank(const Sequence& sequence, double now) {
  const Job& job = *sequence.job;
  const bool ages = !sequence.resident && job.arrival < job.account->oldest_admitted_prompt;
  const double standing =
      job.account->seconds + kClassSeconds * (ages ? aged_class(sequence, now) : job.priority_class());
  const bool overdue = ages && (sequence.was_preempted || now - sequence.waiting_since >= kAgeingSeconds);
  const std::int64_t work = job.has_inputs ? job.input_tokens_left : sequence.expected_work();
  return std::tuple(standing, overdue ? 0 : work, job.arrival, sequence.choice);
}

}  // namespace

int aged_class(const Sequence& sequence, double now) {
  const double waited = std::max(0.0, now - sequence.waiting_since);
  const int asked = sequence.job->priority_class();
  return asked - static_cast<int>(std::min<double>(asked, waited / kAgeingSeconds));
}

void order_prompts(SchedulerState& state, std::vector<Sequence*>& prompts) {
  limit_credit(state);
  for (auto& [name, account] : state.accounts)
    account.oldest_admitted_prompt = std::numeric_limits<std::uint64_t>::max();
  for (const Sequence* prompt : prompts) {
    std::uint64_t& oldest = prompt->job->account->oldest_admitted_prompt;
    if (prompt->resident) oldest = std::min(oldest, prompt->job->arrival);
  }
  std::vector<std::pair<decltype(rank(*prompts[0], 0)), Sequence*>> ranked;
  ranked.reserve(prompts.size());
  for (Sequence* prompt : prompts) ranked.emplace_back(rank(*prompt, state.now), prompt);
  std::ranges::sort(ranked);
  for (std::size_t i = 0; i < prompts.size(); ++i) prompts[i] = ranked[i].second;

  const auto oldest = std::ranges::min_element(
      prompts, {}, [](const Sequence* sequence) { return std::pair(!sequence->resident, sequence->job->arrival); });
  if (oldest != prompts.end() && (*oldest)->resident && state.step - (*oldest)->last_turn >= kStepsPerGuaranteedTurn) {
    std::rotate(prompts.begin(), oldest, oldest + 1);
  }
}

CallerAccount& open_account(SchedulerState& state, const std::string& caller) {
  auto found = state.accounts.find(caller);
  if (found == state.accounts.end()) {
    // A newcomer starts level with whoever has had least.
    double least = state.accounts.empty() ? 0 : std::numeric_limits<double>::max();
    for (const auto& [name, account] : state.accounts) least = std::min(least, account.seconds);
    found = state.accounts.emplace(caller, CallerAccount{.seconds = least}).first;
  }
  ++found->second.jobs;
  return found->second;
}

void close_account(SchedulerState& state, const std::string& caller) {
  if (--state.accounts.at(caller).jobs == 0) state.accounts.erase(caller);
}

}  // namespace tickwise::sched
