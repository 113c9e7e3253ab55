#include "planning/calibration.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <list>

#include "base/clock.h"
#include "base/error.h"
#include "planning/capacity.h"

namespace tickwise::planning {
namespace {

using Requests = std::vector<client::TimedRequest>;

// Shares of the time to measure. Most goes to the load that the answer is about.
constexpr double kAloneShare = 0.1;
constexpr double kCrowdShare = 0.25;
constexpr double kLikelyLoadShare = 0.65;
// On top of that, the longest prompt may take this multiple: attention at depth is hard to tell from short ones.
constexpr double kLongestPromptShare = 5;

constexpr int kWarmUpTokens = 512;
constexpr int kShortAnswer = 16;
constexpr int kCrowd = 16;
constexpr int kMostAtOnce = 256;  // Each is a thread.
constexpr int kStageRequests = 1000;
constexpr int kRoughRequests = 100;
constexpr double kAtOnce = 1e9;  // Requests a second.

class Sender {
 public:
  Sender(const client::Load& server, int prefix_tokens)
      : server_(server), prefix_(client::fresh_tokens(server, prefix_tokens)) {}

  // Sends each request at its time, but skips the time in which the server would be idle. Hangs up after `seconds`.
  void send(const Requests& requests, int most_at_once, double seconds) {
    most_at_once = std::min(most_at_once, client::make_room_for_requests());
    const Clock::time_point began = Clock::now();
    const auto moment = [&](double after) { return began + std::chrono::duration<double>(std::min(after, seconds)); };
    std::list<std::future<void>> answers;
    double skipped = 0;
    for (const client::TimedRequest& request : requests) {
      std::unique_lock lock(mutex_);
      ended_.wait_until(lock, moment(request.at - skipped), [&] { return under_way_ == 0; });
      ended_.wait(lock, [&] { return under_way_ < most_at_once; });
      const double now = seconds_since(began);
      if (now >= seconds || failure_) break;
      skipped = std::max(skipped, request.at - now);
      ++under_way_;
      lock.unlock();
      answers.remove_if([](const std::future<void>& answer) {
        return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      answers.push_back(std::async(std::launch::async, [this, &request, left = seconds - now] { ask(request, left); }));
    }
    answers.clear();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void ask(const client::TimedRequest& request, double seconds) {
    const Clock::time_point began = Clock::now();
    std::exception_ptr failure;
    try {
      client::Target target = server_.target;
      target.endpoint.timeout_seconds = seconds + 0.01;
      client::time_completion(target, client::fresh_tokens(server_, request.prompt_tokens, prefix_),
                              request.answer_tokens);
    } catch (const Error& error) {
      const bool expected = error.status() == Status::ResourceExhausted || seconds_since(began) >= seconds;
      if (!expected) failure = std::current_exception();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = failure;
    --under_way_;
    ended_.notify_one();
  }

  const client::Load& server_;
  const std::vector<Token> prefix_;
  std::mutex mutex_;
  std::condition_variable ended_;
  int under_way_ = 0;
  std::exception_ptr failure_;
};

// What a client waits for a first token, beyond the batch that makes it.
double http_seconds(const client::Load& server, const StepLog& log) {
  std::vector<double> extras(5);
  for (double& extra : extras) {
    const double before = log.batch_seconds();
    const double waited = client::time_completion(server.target, client::fresh_tokens(server, 1), 1).first_token();
    extra = std::max(0.0, waited - (log.batch_seconds() - before));
  }
  return client::median_of(extras);
}

// About the rate that one machine will be found to get.
double likely_rate(const Machine& machine, Question question) {
  if (question.machines) return question.rate / *question.machines;
  question.requests = std::min(kRoughRequests, simulated_requests(question));
  const Capacity capacity = find_capacity(machine, question);
  return capacity.most ? capacity.most->rate : capacity.saturation_rate / 2;
}

}  // namespace

Machine calibrate(Machine machine, const client::Load& server, StepLog& log, const Question& question) {
  const client::Lengths& lengths = question.lengths;
  const double seconds = question.measure_seconds;
  const int warm_up_tokens = std::min(kWarmUpTokens, lengths.prefix + lengths.prompt.most);
  client::time_completion(server.target, client::fresh_tokens(server, warm_up_tokens), 1);
  log.end_warm_up();
  const double http = http_seconds(server, log);
  const auto refit = [&] {
    const double tokenize = machine.costs.tokenize;
    machine.model = log.model();
    machine.costs = log.costs();
    machine.costs.http = http;
    machine.costs.tokenize = tokenize;
  };

  Sender sender(server, lengths.prefix);
  const auto requests_at = [&](double rate) { return client::requests_of({rate, kStageRequests, lengths}); };
  sender.send({{.prompt_tokens = lengths.prompt.most, .answer_tokens = std::min(kShortAnswer, lengths.answer.most)}}, 1,
              kLongestPromptShare * seconds);
  sender.send(requests_at(kAtOnce), 1, kAloneShare * seconds);
  sender.send(requests_at(kAtOnce), kCrowd, kCrowdShare * seconds);
  refit();
  sender.send(requests_at(likely_rate(machine, question)), kMostAtOnce, kLikelyLoadShare * seconds);
  refit();
  return machine;
}

}  // namespace tickwise::planning
