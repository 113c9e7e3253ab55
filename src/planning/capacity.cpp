#include "planning/capacity.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace tickwise::planning {
namespace {

// Closer to saturation, a queue takes longer to reach its full length than a simulation runs.
constexpr double kMostOfSaturation = 0.95;
constexpr double kRateTolerance = 1.01;
// At this share of saturation, requests as good as never meet.
constexpr double kLeastOfSaturation = 1e-4;

// A simulation takes at most a step for each token of an answer, and a prompt's token costs it far less.
constexpr double kStepsPerPromptToken = 0.01;
constexpr double kUsualSteps = 150e3;
constexpr double kMostSteps = 4e6;
constexpr double kFewestRequests = 20;
constexpr double kMostRequests = 1000;

double mean_of(client::TokenRange range) {
  return (static_cast<double>(range.least) + range.most) / 2;
}

class Search {
 public:
  Search(const Machine& machine, const Question& question)
      : machine_(machine), question_(question), count_(simulated_requests(question)) {}

  Capacity run() {
    saturate();
    capacity_.alone = alone();
    if (question_.machines) capacity_.asked = with_machines(*question_.machines);
    if (capacity_.alone.missed) {
      capacity_.limit = *capacity_.alone.missed;
      return std::move(capacity_);
    }
    find_most();
    if (capacity_.most) find_fewest();
    return std::move(capacity_);
  }

 private:
  std::vector<client::TimedRequest> requests_at(double rate) const {
    return client::requests_of({rate, count_, question_.lengths, question_.seed});
  }

  Outcome outcome_of(const Machine& machine, std::span<const client::TimedRequest> requests) const {
    return simulate(machine, requests, {question_.acceptance, question_.seed});
  }

  void saturate() {
    Machine patient = machine_;
    patient.max_queue = std::numeric_limits<int>::max();
    std::vector<client::TimedRequest> requests = requests_at(1);
    for (client::TimedRequest& request : requests) request.at = 0;
    const Outcome outcome = outcome_of(patient, requests);
    // HTTP and tokenising delay each answer, but do not hold up the next.
    capacity_.saturation_rate = count_ / outcome.busy_seconds;
    capacity_.has_too_few_requests = 2 * outcome.largest_batch > count_ && count_ < kMostRequests;
  }

  double highest_rate() const { return kMostOfSaturation * capacity_.saturation_rate; }

  Prediction predict(double rate, std::span<const client::TimedRequest> requests) const {
    Prediction prediction{.rate = rate, .outcome = outcome_of(machine_, requests)};
    const Outcome& outcome = prediction.outcome;
    if (1000 * outcome.first_token.p95 > question_.p95_first_token_ms) {
      prediction.missed = Limit::FirstToken;
    } else if (1000 * outcome.token_gap.p95 > question_.p95_token_gap_ms) {
      prediction.missed = Limit::TokenGap;
    } else if (outcome.refused > 0) {
      prediction.missed = Limit::Queue;
    } else if (rate > highest_rate()) {
      prediction.missed = Limit::Throughput;
    }
    return prediction;
  }

  Prediction at_rate(double rate) const { return predict(rate, requests_at(rate)); }

  Prediction with_machines(std::int64_t machines) const {
    Prediction prediction = at_rate(question_.rate / static_cast<double>(machines));
    prediction.machines = machines;
    return prediction;
  }

  Prediction alone() const {
    const double rate = kLeastOfSaturation * capacity_.saturation_rate;
    std::vector<client::TimedRequest> requests = requests_at(rate);
    for (int index = 0; index < count_; ++index) requests[index].at = index / rate;
    return predict(rate, requests);
  }

  // Halves the rate until the targets are met, and then bisects. Every rate has the same requests, only further apart,
  // so chance does little to break the order.
  void find_most() {
    double too_high = highest_rate();
    const auto attempt = [&](double rate) {
      Prediction prediction = at_rate(rate);
      if (prediction.missed) {
        too_high = rate;
        capacity_.limit = *prediction.missed;
      } else {
        capacity_.most = std::move(prediction);
      }
    };
    attempt(too_high);
    while (!capacity_.most && too_high > capacity_.alone.rate) attempt(too_high / 2);
    while (capacity_.most && too_high > kRateTolerance * capacity_.most->rate) {
      attempt(std::sqrt(too_high * capacity_.most->rate));
    }
  }

  // Near the limit, chance can make a rate miss where a higher one did not. The answer is a number that was tried.
  void find_fewest() {
    const auto stride = [](std::int64_t machines) { return std::max<std::int64_t>(1, machines / 100); };
    Prediction fewest = with_machines(static_cast<std::int64_t>(std::ceil(question_.rate / capacity_.most->rate)));
    while (fewest.missed) {
      if (fewest.rate < capacity_.alone.rate) {
        capacity_.limit = *fewest.missed;
        capacity_.most.reset();
        return;
      }
      fewest = with_machines(fewest.machines + stride(fewest.machines));
    }
    while (fewest.machines > 1) {
      Prediction fewer = with_machines(fewest.machines - 1);
      // Of hundreds of machines, one is within the tolerance of the rate.
      if (fewer.missed || stride(fewest.machines) > 1) {
        if (fewer.missed) capacity_.one_fewer = std::move(fewer);
        break;
      }
      fewest = std::move(fewer);
    }
    if (fewest.rate > capacity_.most->rate) {
      capacity_.most = fewest;
      capacity_.most->machines = 1;
    }
    capacity_.fewest = std::move(fewest);
  }

  const Machine& machine_;
  const Question& question_;
  const int count_;
  Capacity capacity_;
};

}  // namespace

int simulated_requests(const Question& question) {
  const client::Lengths& lengths = question.lengths;
  const double steps = mean_of(lengths.answer) + kStepsPerPromptToken * (lengths.prefix + mean_of(lengths.prompt));
  const int requests =
      question.requests.value_or(static_cast<int>(std::clamp(kUsualSteps / steps, kFewestRequests, kMostRequests)));
  if (requests * steps > kMostSteps) {
    refuse("{} requests of these lengths take too long to simulate; give fewer --requests, or shorter lengths",
           requests);
  }
  return requests;
}

Capacity find_capacity(const Machine& machine, const Question& question) {
  return Search(machine, question).run();
}

}  // namespace tickwise::planning
