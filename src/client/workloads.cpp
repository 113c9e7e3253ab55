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

constexpr Lengths kSingle = {{512, 512}, {64, 64}};
constexpr Lengths kLong = {{4096, 4096}, {32, 32}};
constexpr Lengths kCrowd = {{128, 128}, {128, 128}};
constexpr Lengths kAgentsTurn = {{64, 64}, {32, 32}, 1024};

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

template <const Lengths& Request>
Figures alone(const Load& load) {
  constexpr int kIn = Request.prompt.most;
  constexpr int kOut = Request.answer.most;
  const Timings timings = ask(load, kIn, kOut);
  if (timings.arrivals.size() < 2) refuse("the answer came in one piece, so its tokens cannot be timed");
  return {rate("prefill_tok_s", kIn, timings.first_token(), least_seconds(load, {kIn})),
          rate("decode_tok_s", kOut - 1, timings.finished - timings.first_token(),
               least_seconds(load, {0, kOut - 1, 1, kIn + kOut / 2}))};
}

Figures crowd(const Load& load) {
  constexpr int kRequests = 16;
  constexpr int kIn = kCrowd.prompt.most;
  constexpr int kOut = kCrowd.answer.most;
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
  constexpr int kSystem = kAgentsTurn.prefix;
  constexpr int kTurns = 3;
  constexpr int kIn = kAgentsTurn.prompt.most;
  constexpr int kOut = kAgentsTurn.answer.most;
  const std::vector<Token> system = fresh_tokens(load, kSystem);
  const auto converse = [&] {
    std::vector<Token> history = system;
    for (int turn = 0; turn < kTurns; ++turn) {
      history = fresh_tokens(load, kIn, std::move(history));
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
  const PoissonOptions& options = load.poisson;
  const std::vector<TimedRequest> requests = requests_of(options.traffic);
  const std::vector<Token> prefix = fresh_tokens(load, options.traffic.lengths.prefix);
  const int room = make_room_for_requests();
  const auto is_under_way = [](const std::future<Timings>& answer) {
    return answer.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  };
  const Clock::time_point began = Clock::now();
  std::vector<std::future<Timings>> answers;
  for (const TimedRequest& request : requests) {
    std::this_thread::sleep_until(began + std::chrono::duration<double>(request.at));
    if (std::ssize(answers) >= room && std::ranges::count_if(answers, is_under_way) >= room) {
      refuse("{} requests are under way, and more need more file descriptors; raise `ulimit -n`, or lower --rate",
             room);
    }
    answers.push_back(std::async(std::launch::async, [&] {
      return time_completion(load.target, fresh_tokens(load, request.prompt_tokens, prefix), request.answer_tokens);
    }));
  }
  int good = 0;
  double output_tokens = 0;
  std::vector<double> waits;
  std::vector<double> gaps;
  for (std::size_t index = 0; index < answers.size(); ++index) {
    try {
      const Timings timings = answers[index].get();
      const int tokens = requests[index].answer_tokens;
      output_tokens += tokens;
      waits.push_back(timings.first_token());
      std::ranges::copy(timings.gaps(), std::back_inserter(gaps));
      const double token_ms = 1000 * (timings.finished - timings.first_token()) / std::max(1, tokens - 1);
      if (1000 * timings.first_token() <= options.first_token_ms && token_ms <= options.token_ms) ++good;
    } catch (const Error& error) {
      // A server that sheds load misses the target, and that is a result.
      if (error.status() != Status::ResourceExhausted && error.status() != Status::DeadlineExceeded) throw;
    }
  }
  if (waits.empty()) fail(Status::Unavailable, "the server answered none of the requests");
  const double seconds = seconds_since(began);
  return {rate("goodput_req_s", good, seconds),
          {.name = "good_percent", .samples = {100.0 * good / options.traffic.requests}},
          rate("output_tok_s", output_tokens, seconds),
          duration("median_first_token_s", median_of(waits)),
          duration("p95_first_token_s", quantile_of(waits, 0.95)),
          duration("p95_token_gap_s", quantile_of(gaps, 0.95))};
}

constexpr std::array<Workload, 6> kWorkloads = {{{"single", alone<kSingle>, kSingle},
                                                 {"long", alone<kLong>, kLong},
                                                 {"crowd", crowd, kCrowd},
                                                 {"agents", agents, kAgentsTurn},
                                                 {"stall", stall},
                                                 {"poisson", poisson, Lengths()}}};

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

std::vector<Token> fresh_tokens(const Load& load, int count, std::vector<Token> start) {
  std::mt19937_64 generator(random_bits());
  // The lowest ids tend to be control tokens and single bytes.
  std::uniform_int_distribution<Token> any(load.vocabulary / 30, load.vocabulary - 1);
  std::generate_n(std::back_inserter(start), count, [&] { return any(generator); });
  return start;
}

}  // namespace tickwise::client
