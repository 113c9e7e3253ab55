#include "planning/simulation.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>

#include "base/error.h"
#include "client/figures.h"
#include "store/catalog.h"

namespace tickwise::planning {
namespace {

// Every answer is a run of one token. Each prompt has a token of its own after the prefix, so they share only that.
constexpr Token kAnswerToken = 0;
constexpr Token kWrongGuess = 1;
constexpr Token kPrefixToken = 2;
constexpr Token kFirstOwnToken = 3;

Spread spread_of(const std::vector<double>& values) {
  if (values.empty()) return {};
  return {std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()),
          client::quantile_of(values, 0.5), client::quantile_of(values, 0.95), client::quantile_of(values, 0.99)};
}

// Stands in for the engine's step loop.
class Simulation {
 public:
  Simulation(const Machine& machine, std::span<const client::TimedRequest> requests, const Guessing& guessing)
      : machine_(machine),
        costs_(machine.costs),
        requests_(requests),
        answers_(requests.size()),
        scheduler_(machine.scheduling),
        store_(machine.snapshot_bytes),
        is_right_(guessing.acceptance),
        random_(guessing.seed) {
    ModelSpec model = machine.model;
    if (guessing.acceptance == 0) model.draft.reset();
    scheduler_.add_model(0, model);
  }

  Outcome run() {
    while (outcome_.answered + outcome_.refused < std::ssize(requests_)) {
      for (; arrived_ < requests_.size() && requests_[arrived_].at <= now_; ++arrived_) submit(arrived_);
      const Plan plan = scheduler_.plan(now_);
      if (!plan.steps.empty()) {
        take_step(plan);
      } else if (arrived_ < requests_.size()) {
        now_ = requests_[arrived_].at;
      } else if (outcome_.answered + outcome_.refused < std::ssize(requests_)) {
        fail(Status::Unknown, "the simulated scheduler has requests and plans nothing");
      }
    }
    outcome_.first_token = spread_of(first_tokens_);
    outcome_.token_gap = spread_of(token_gaps_);
    outcome_.whole_answer = spread_of(whole_answers_);
    return std::move(outcome_);
  }

 private:
  struct Answer {
    int tokens = 0;
    double last_token_at = 0;
    int right_guesses = 0;  // Of those that the next step may check.
  };

  void submit(RequestId id) {
    if (scheduler_.waiting() >= machine_.max_queue) {
      ++outcome_.refused;
      return;
    }
    const client::TimedRequest& request = requests_[id];
    Submission submission{.id = id, .max_tokens = request.answer_tokens};
    submission.prompt.assign(request.prefix_tokens, kPrefixToken);
    submission.prompt.resize(request.prefix_tokens + request.prompt_tokens, kFirstOwnToken + static_cast<Token>(id));
    if (request.prefix_tokens > 0) submission.boundaries = {request.prefix_tokens};
    scheduler_.add(std::move(submission), now_);
  }

  void take_step(const Plan& plan) {
    const ModelStep& step = plan.steps.front();
    const StepShape shape = shapes_.read(step);
    const double start = now_;
    StepResult results(1);
    ModelStepResult& result = results.front();
    result.page_ops = run_ops(step.page_ops, costs_.page_op, machine_.model.target.page_bytes);
    result.state_ops = run_ops(step.state_ops, costs_.state_op, machine_.model.target.state_bytes);
    result.draft_runs = run_draft_model(step);
    result.seconds = shape.tokens > 0 ? costs_.batch(shape) : 0;
    now_ += result.seconds + costs_.bookkeeping * (1 + shape.segments);
    for (const Work& work : step.work) {
      const int right = std::min(work.draft_tokens, answers_[work.sequence.request].right_guesses);
      result.work.push_back({std::vector<Token>(work.sampled_rows() > 0 ? 1 + right : 0, kAnswerToken)});
    }
    scheduler_.commit(plan, results);
    scheduler_.forget_snapshots(store_.take_dropped());
    for (std::size_t index = 0; index < step.work.size(); ++index) {
      const int tokens = static_cast<int>(result.work[index].tokens.size());
      if (tokens > 0) deliver(step.work[index].sequence.request, tokens);
    }
    count_step(shape, now_ - start);
  }

  std::vector<PageOpResult> run_ops(std::span<const PageOp> ops, std::span<const double> seconds, std::uint64_t bytes) {
    std::vector<PageOpResult> results;
    for (const PageOp& op : ops) {
      const bool done = op.kind == PageOp::Kind::Copy || run_on_store(op, bytes);
      results.push_back(done ? PageOpResult{PageOpStatus::Done, seconds[static_cast<int>(op.kind)]}
                             : PageOpResult{PageOpStatus::Failed});
      now_ += results.back().seconds;
    }
    return results;
  }

  bool run_on_store(const PageOp& op, std::uint64_t bytes) {
    if (store_.find(op.label)) {
      store_.touch(op.label.key);
      return true;
    }
    std::vector<PageKey> evicted;
    if (op.kind == PageOp::Kind::Restore || !store_.make_room(op.label, bytes, evicted)) return false;
    store_.add(op.label, bytes);
    return true;
  }

  std::vector<Timing> run_draft_model(const ModelStep& step) {
    std::vector<Timing> runs;
    for (int round = 0;; ++round) {
      StepShape shape;
      for (const DraftWork& turn : step.draft_work) {
        const int unseen = static_cast<int>(turn.tokens.size());
        if (round == 0) {
          shape.add_segment(turn.first_position, unseen, turn.guesses > 0 ? 1 : 0);
        } else if (round < turn.guesses) {
          shape.add_segment(turn.first_position + unseen + round - 1, 1, 1);
        }
      }
      if (shape.tokens == 0) return runs;
      runs.push_back({shape, costs_.draft_batch(shape)});
      now_ += runs.back().seconds;
    }
  }

  void deliver(RequestId id, int tokens) {
    const client::TimedRequest& request = requests_[id];
    Answer& answer = answers_[id];
    const double seen_at = now_ + costs_.http + costs_.tokenize * (request.prefix_tokens + request.prompt_tokens);
    if (answer.tokens == 0) {
      first_tokens_.push_back(seen_at - request.at);
    } else {
      token_gaps_.push_back(now_ - answer.last_token_at);
    }
    answer.last_token_at = now_;
    answer.tokens += tokens;
    outcome_.output_tokens += tokens;
    if (answer.tokens < request.answer_tokens) {
      guess(id);
      return;
    }
    const RequestReport report = scheduler_.remove(id);
    outcome_.preemptions += report.preemptions;
    outcome_.cached_tokens += report.cached_tokens;
    outcome_.seconds = std::max(outcome_.seconds, seen_at);
    ++outcome_.answered;
    whole_answers_.push_back(seen_at - request.at);
  }

  void guess(RequestId id) {
    if (is_right_.p() == 0) return;
    int& right = answers_[id].right_guesses;
    right = 0;
    while (right < kMaxDraftTokens && is_right_(random_)) ++right;
    std::array<Token, kMaxDraftTokens> guesses{};
    std::fill(std::fill_n(guesses.begin(), right, kAnswerToken), guesses.end(), kWrongGuess);
    scheduler_.offer_draft({id}, guesses);  // A model with a draft model passes over it.
  }

  void count_step(const StepShape& shape, double seconds) {
    outcome_.busy_seconds += seconds;
    if (shape.tokens == 0) return;
    outcome_.largest_batch = std::max(outcome_.largest_batch, shape.segments);
    const int most_tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(shape.tokens)));
    StepTotals& totals = outcome_.steps[{has_prompt(shape), most_tokens}];
    ++totals.steps;
    totals.tokens += shape.tokens;
    totals.seconds += seconds;
  }

  const Machine& machine_;
  const Costs& costs_;
  std::span<const client::TimedRequest> requests_;
  std::vector<Answer> answers_;
  Scheduler scheduler_;
  Catalog store_;
  ShapeReader shapes_;
  std::bernoulli_distribution is_right_;
  std::mt19937_64 random_;
  double now_ = 0;
  std::size_t arrived_ = 0;
  std::vector<double> first_tokens_;
  std::vector<double> token_gaps_;
  std::vector<double> whole_answers_;
  Outcome outcome_;
};

}  // namespace

Outcome simulate(const Machine& machine, std::span<const client::TimedRequest> requests, const Guessing& guessing) {
  return Simulation(machine, requests, guessing).run();
}

}  // namespace tickwise::planning
