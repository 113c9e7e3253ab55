#include "client/workloads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <random>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/ids.h"

namespace tickwise::client {
namespace {

std::vector<Token> fresh_tokens(const Load& load, int count) {
  std::mt19937_64 generator(random_bits());
  // The lowest ids tend to be control tokens and single bytes.
  std::uniform_int_distribution<Token> any(load.vocabulary / 30, load.vocabulary - 1);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = any(generator);
  return tokens;
}

Timings ask(const Load& load, int prompt_tokens, int tokens, const ChunkWatcher& watcher = {}) {
  return time_completion(load.target, fresh_tokens(load, prompt_tokens), tokens, watcher);
}

// Starts `job` on `count` threads. Destroying the futures waits for them.
template <class Job>
auto start(int count, const Job& job) {
  std::vector<std::future<decltype(job())>> futures(count);
  for (auto& future : futures) future = std::async(std::launch::async, job);
  return futures;
}

Figure rate(std::string name, double amount, double seconds, std::optional<double> least_seconds = {}) {
  Figure figure{.name = std::move(name), .samples = {amount / seconds}};
  if (least_seconds) figure.limit = amount / *least_seconds;
  return figure;
}

Figure duration(std::string name, double seconds, std::optional<double> least_seconds = {}) {
  return {.name = std::move(name), .higher_is_better = false, .samples = {seconds}, .limit = least_seconds};
}

struct Work {
  int prompt_tokens = 0;
  int steps = 0;  // Of decoding.
  int streams = 1;
  int cached_tokens = 0;  // What such a step reads, on average.
};

std::optional<double> least_seconds(const Load& load, const Work& work) {
  if (!load.roofline) return std::nullopt;
  return (work.prompt_tokens > 0 ? load.roofline->prefill_seconds(work.prompt_tokens) : 0) +
         load.roofline->decode_seconds(work.steps, work.streams, work.cached_tokens);
}

template <int In, int Out>
Figures alone(const Load& load) {
  const Timings timings = ask(load, In, Out);
  if (timings.arrivals.size() < 2) refuse("the answer came in one piece, so its tokens cannot be timed");
  return {rate("prefill_tok_s", In, timings.first_token(), least_seconds(load, {In})),
          rate("decode_tok_s", Out - 1, timings.finished - timings.first_token(),
               least_seconds(load, {0, Out - 1, 1, In + Out / 2}))};
}

Figures crowd(const Load& load) {
  constexpr int kRequests = 16;
  constexpr int kIn = 128;
  constexpr int kOut = 128;
  const Clock::time_point began = Clock::now();
  std::vector<double> waits;
  for (auto& answer : start(kRequests, [&] { return ask(load, kIn, kOut); }))
    waits.push_back(answer.get().first_token());
  const auto least = least_seconds(load, {kRequests * kIn, kOut - 1, kRequests, kRequests * (kIn + kOut / 2)});
  return {rate("output_tok_s", kRequests * kOut, seconds_since(began), least),
          duration("median_first_token_s", median_of(waits))};
}

Figures agents(const Load& load) {
  constexpr int kAgents = 8;
  constexpr int kSystem = 1024;
  constexpr int kTurns = 3;
  constexpr int kIn = 64;
  constexpr int kOut = 32;
  const std::vector<Token> system = fresh_tokens(load, kSystem);
  const auto converse = [&] {
    std::vector<Token> history = system;
    for (int turn = 0; turn < kTurns; ++turn) {
      std::ranges::copy(fresh_tokens(load, kIn), std::back_inserter(history));
      time_completion(load.target, history, kOut);
    }
  };
  const Clock::time_point began = Clock::now();
  for (auto& agent : start(kAgents, converse)) agent.get();
  // At best the system prompt is computed once, and read once in each step.
  const int cached = kSystem + kAgents * (kIn * (kTurns + 1) + kOut) / 2;
  const auto least = least_seconds(load, {kSystem + kAgents * kTurns * kIn, kTurns * (kOut - 1), kAgents, cached});
  return {duration("total_s", seconds_since(began), least)};
}

Figures stall(const Load& load) {
  constexpr int kStreams = 4;
  constexpr int kChunksBefore = 8;
  constexpr int kNewcomerTokens = 2048;
  std::latch under_way(kStreams);
  std::atomic<bool> newcomer_served = false;
  auto streams = start(kStreams, [&] {
    // Also when the stream fails or ends early, the newcomer must not wait for ever.
    std::unique_ptr<std::latch, void (*)(std::latch*)> report(&under_way, [](std::latch* l) { l->count_down(); });
    return ask(load, 16, 160, [&](int chunks) {
      if (chunks == kChunksBefore) report.reset();
      return !newcomer_served;
    });
  });
  under_way.wait();
  const Timings newcomer = ask(load, kNewcomerTokens, 8);
  newcomer_served = true;
  double worst_gap = 0;
  for (auto& stream : streams) worst_gap = std::max(worst_gap, stream.get().worst_gap());
  return {duration("worst_gap_s", worst_gap),
          duration("newcomer_first_token_s", newcomer.first_token(), least_seconds(load, {kNewcomerTokens}))};
}

Figures poisson(const Load& load) {
  constexpr int kIn = 128;
  constexpr int kOut = 64;
  const PoissonOptions& options = load.poisson;
  const Clock::time_point began = Clock::now();
  std::vector<std::future<Timings>> answers;
  for (const double arrival : poisson_arrivals(options)) {
    std::this_thread::sleep_until(began + std::chrono::duration<double>(arrival));
    answers.push_back(std::async(std::launch::async, [&] { return ask(load, kIn, kOut); }));
  }
  int good = 0;
  std::vector<double> waits;
  for (auto& answer : answers) {
    try {
      const Timings timings = answer.get();
      waits.push_back(timings.first_token());
      const double token_ms = 1000 * (timings.finished - timings.first_token()) / (kOut - 1);
      if (1000 * timings.first_token() <= options.first_token_ms && token_ms <= options.token_ms) ++good;
    } catch (const Error& error) {
      // A server that sheds load misses the target, and that is a result.
      if (error.status() != Status::ResourceExhausted && error.status() != Status::DeadlineExceeded) throw;
    }
  }
  if (waits.empty()) fail(Status::Unavailable, "the server answered none of the requests");
  return {rate("goodput_req_s", good, seconds_since(began)),
          {.name = "good_percent", .samples = {100.0 * good / options.requests}},
          duration("median_first_token_s", median_of(waits))};
}

constexpr std::array<Workload, 6> kWorkloads = {{{"single", alone<512, 64>},
                                                 {"long", alone<4096, 32>},
                                                 {"crowd", crowd},
                                                 {"agents", agents},
                                                 {"stall", stall},
                                                 {"poisson", poisson}}};

}  // namespace

Figures Workload::run(const Load& load) const {
  try {
    Figures figures = measure(load);
    for (Figure& figure : figures) figure.workload = name;
    return figures;
  } catch (const Error& error) {
    fail(error.status(), "{}: {}", name, error.what());
  }
}

std::span<const Workload> all_workloads() {
  return kWorkloads;
}

void warm_up(const Load& load, int prompt_tokens) {
  ask(load, prompt_tokens, 8);
}

std::vector<double> poisson_arrivals(const PoissonOptions& options) {
  std::mt19937_64 generator(options.requests);
  std::uniform_real_distribution<double> moment(0, options.requests / options.rate);
  // Given their number, Poisson arrivals are uniform over the period. So even a short run has the rate asked for.
  std::vector<double> arrivals(options.requests);
  for (double& arrival : arrivals) arrival = moment(generator);
  std::ranges::sort(arrivals);
  return arrivals;
}

}  // namespace tickwise::client
