#include "simulation.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

namespace tickwise::test {
namespace {

void require(bool holds, const char* fault) {
  if (!holds) throw std::logic_error(fault);
}

std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ (value + 0x9e3779b97f4a7c15)) * 0xbf58476d1ce4e5b9;
  return state ^ (state >> 29);
}

std::uint64_t first_state(const Submission& submission) {
  const std::hash<std::string> hash;
  return mix(mix(submission.model, hash(submission.caller.cache_group)), hash(submission.cache_salt));
}

}  // namespace

double Machine::seconds(const StepShape& shape) const {
  if (shape.tokens == 0) return 0;
  return scale * (0.028 + 0.0028 * std::max(0, shape.tokens - 4) + 0.0001 * shape.logit_rows +
                  5e-6 * static_cast<double>(shape.positions_read) + 3.5e-7 * static_cast<double>(shape.attended));
}

ExecutorSpec Machine::spec(int pages) const {
  const auto scaled = [&](double value) { return static_cast<std::int64_t>(value * scale); };
  ExecutorSpec spec{.pages = pages,
                    .max_tokens = 512,
                    .max_logit_rows = 64,
                    .page_bytes = static_cast<std::uint64_t>(scaled(6 << 20)),
                    .cost = {.weight_bytes = scaled(1.06e9),
                             .operations_per_token = scaled(3.1e9),
                             .operations_per_logit_row = scaled(3e8),
                             .operations_per_attended = scaled(196608)}};
  for (const int tokens : {1, 4, 8, 32}) {
    StepShape shape;
    shape.add_segment(0, tokens, 1);
    spec.warm_up.push_back({shape, seconds(shape)});
  }
  return spec;
}

std::vector<Token> fresh(int name, int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 100000 * (name + 1));
  return tokens;
}

std::vector<Token> operator+(std::vector<Token> a, const std::vector<Token>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

double Simulation::Client::worst_gap() const {
  const std::vector<double>& times = choices[0].times;
  double worst = 0;
  for (std::size_t i = 1; i < times.size(); ++i) worst = std::max(worst, times[i] - times[i - 1]);
  return worst;
}

Simulation::Simulation(const SchedulerOptions& options, std::uint64_t seed) : scheduler(options), random(seed) {}

void Simulation::add_model(ModelId id, const ModelSpec& spec, Machine machine) {
  scheduler.add_model(id, spec);
  FakeModel& model = models_[id] = {{spec.target, machine, std::vector<Page>(spec.target.pages)}};
  if (spec.draft) {
    const Machine small{static_cast<double>(spec.draft->page_bytes) / (6 << 20)};
    model.draft = {*spec.draft, small, std::vector<Page>(spec.draft->pages)};
  }
}

RequestId Simulation::submit(Submission submission) {
  submission.id = ++last_id_;
  scheduler.add(submission, now);
  Choice choice{.tokens = submission.prompt};
  std::uint64_t state = first_state(submission);
  for (const Token token : choice.tokens) choice.states.push_back(state = mix(state, token));
  clients[last_id_] = {submission, now, std::vector<Choice>(submission.choices, choice)};
  active.push_back(last_id_);
  return last_id_;
}

void Simulation::end(RequestId id) {
  require(std::erase(active, id) == 1, "a request ended twice");
  const RequestReport& report = clients.at(id).report.emplace(scheduler.remove(id));
  totals.preemptions += report.preemptions;
  totals.accepted_tokens += report.accepted_tokens;
}

void Simulation::pause(RequestId id, bool paused) {
  clients.at(id).paused = paused;
  scheduler.set_paused(id, paused);
}

Token Simulation::sample(std::uint64_t state, int choice) const {
  return static_cast<Token>(mix(state, choice) % vocabulary);
}

std::vector<Token> Simulation::guess(SequenceId id, int count) {
  std::vector<Token> guesses;
  for (std::uint64_t state = choice(id).states.back(); std::ssize(guesses) < count;) {
    guesses.push_back(sample(state, id.choice) + (chance(guess_quality.value_or(0)) ? 0 : 1));
    state = mix(state, guesses.back());
  }
  return guesses;
}

PageOpResult Simulation::carry_out(Backend& backend, const PageOp& op) {
  Page& page = backend.pages.at(op.page);
  double seconds = 0.001 * backend.machine.scale;
  if (op.kind == PageOp::Kind::Copy) {
    page = backend.pages.at(op.source);
  } else if (op.kind == PageOp::Kind::Save) {
    if (store_busy) return {PageOpStatus::Busy};
    if (chance(store_fault_chance)) return {PageOpStatus::Failed};
    store[op.label.key] = {op.label, page};
    seconds = save_seconds;
  } else {
    if (chance(store_fault_chance)) store.erase(op.label.key);
    page.fill(0);
    if (!store.contains(op.label.key)) return {PageOpStatus::Failed};
    page = store[op.label.key].second;
    seconds = restore_seconds;
  }
  ++page_ops[static_cast<int>(op.kind)];
  now += seconds;
  return {PageOpStatus::Done, seconds};
}

std::vector<std::vector<std::uint64_t>> Simulation::run_batch(Backend& backend, const Batch& batch,
                                                              const std::vector<SequenceId>& owners) {
  const StepShape shape = shape_of(batch);
  require(shape.tokens <= backend.spec.max_tokens, "too many tokens");
  require(shape.logit_rows <= backend.spec.max_logit_rows, "too many logit rows");
  std::map<PageId, std::size_t> writers;
  std::vector<std::vector<std::uint64_t>> states(batch.size());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Segment& segment = batch[i];
    const Choice& owner = choice(owners[i]);
    int position = segment.first_position;
    require(!segment.tokens.empty(), "an empty segment");
    require(position + segment.tokens.size() <= segment.pages.size() * kPageTokens, "too few pages");
    std::uint64_t state =
        position == 0 ? first_state(clients.at(owners[i].request).submission) : owner.states.at(position - 1);
    for (const Token token : segment.tokens) {
      require(position >= std::ssize(owner.tokens) || token == owner.tokens[position], "a wrong known token");
      const PageId page = segment.pages[position / kPageTokens];
      require(writers.emplace(page, i).first->second == i, "two segments write one page");
      backend.pages.at(page)[position++ % kPageTokens] = state = mix(state, token);
      states[i].push_back(state);
    }
  }
  // After all writes, so that one into another sequence's page shows whatever the order.
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const std::uint64_t* expected = choice(owners[i]).states.data();
    for (int start = 0; start < batch[i].first_position; start += kPageTokens) {
      const Page& page = backend.pages.at(batch[i].pages[start / kPageTokens]);
      const int count = std::min(kPageTokens, batch[i].first_position - start);
      require(std::equal(page.begin(), page.begin() + count, expected + start), "a slot holds the wrong state");
    }
  }
  return states;
}

void Simulation::run_draft_model(Backend& draft, ModelStep& step, ModelStepResult& result) {
  for (const PageOp& op : step.draft_page_ops) carry_out(draft, op);
  Batch batch;
  std::vector<SequenceId> owners;
  for (const DraftWork& turn : step.draft_work) {
    batch.push_back({turn.tokens, turn.first_position, turn.guesses > 0 ? 1 : 0, turn.pages});
    owners.push_back(step.work.at(turn.work).sequence);
  }
  const auto states = run_batch(draft, batch, owners);
  std::vector<StepShape> rounds = {shape_of(batch)};
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const DraftWork& turn = step.draft_work[i];
    Work& work = step.work[turn.work];
    require(turn.guesses == work.draft_tokens, "the guesses do not fit the work");
    const std::vector<Token> guesses = guess(work.sequence, turn.guesses);
    std::ranges::copy(guesses, work.tokens.end() - turn.guesses);
    int position = turn.first_position + static_cast<int>(turn.tokens.size());
    require(turn.guesses == 0 || position == work.first_position + 1,
            "the draft model guesses before it has caught up");
    std::uint64_t state = states[i].back();
    rounds.resize(std::max<std::size_t>(rounds.size(), turn.guesses));
    for (int round = 1; round < turn.guesses; ++round, ++position) {
      require(position / kPageTokens < std::ssize(turn.pages), "too few pages for the guesses");
      draft.pages.at(turn.pages[position / kPageTokens])[position % kPageTokens] = state =
          mix(state, guesses[round - 1]);
      rounds[round].add_segment(position, 1, 1);
    }
  }
  for (const StepShape& round : rounds) {
    result.draft_runs.push_back({round, draft.machine.seconds(round)});
    now += result.draft_runs.back().seconds;
  }
}

WorkResult Simulation::verify(const Work& work, const std::vector<std::uint64_t>& states) {
  const Client& client = clients.at(work.sequence.request);
  Choice& owner = choice(work.sequence);
  require(!client.paused && !owner.finished, "work for a sequence that is paused or has finished");
  const int known_end = work.first_position + static_cast<int>(work.tokens.size()) - work.draft_tokens;
  require(work.logit_rows == (known_end == std::ssize(owner.tokens) ? 1 + work.draft_tokens : 0), "wrong logit rows");
  WorkResult result;
  for (std::size_t row = states.size() - work.logit_rows; row < states.size(); ++row) {
    const Token token = sample(states[row], work.sequence.choice);
    result.tokens.push_back(token);
    owner.tokens.push_back(token);
    owner.states.push_back(mix(states[row], token));
    owner.times.push_back(now);
    result.finished = chance(stop_chance);
    if (result.finished || row + 1 == states.size() || work.tokens[row + 1] != token) break;
  }
  require(std::ssize(owner.times) <= client.submission.max_tokens, "more tokens than max_tokens");
  owner.finished = result.finished || std::ssize(owner.times) == client.submission.max_tokens;
  return result;
}

ModelStepResult Simulation::carry_out(ModelStep& step) {
  FakeModel& model = models_.at(step.model);
  ModelStepResult result;
  for (const PageOp& op : step.page_ops) result.page_ops.push_back(carry_out(model.target, op));
  if (model.draft) run_draft_model(*model.draft, step, result);
  Batch batch;
  std::vector<SequenceId> owners;
  for (const Work& work : step.work) {
    batch.push_back(work.segment());
    owners.push_back(work.sequence);
  }
  const auto untouched = [&] { return std::ranges::count(model.target.pages, Page{}); };
  const auto untouched_before = first_touch_seconds > 0 ? untouched() : 0;
  const auto states = run_batch(model.target, batch, owners);
  result.seconds =
      model.target.machine.seconds(shape_of(batch)) * (1 + noise * static_cast<double>(random() % 1000) / 1000);
  if (untouched_before > 0) result.seconds += first_touch_seconds * static_cast<double>(untouched_before - untouched());
  now += result.seconds;
  result.failed = chance(batch_fault_chance);
  for (std::size_t i = 0; i < batch.size() && !result.failed; ++i)
    result.work.push_back(verify(step.work[i], states[i]));
  return result;
}

// A request has a reason to wait exactly when it has no work.
void Simulation::check_standings(const Plan& plan) const {
  for (const RequestId id : active) {
    const RequestReport& report = scheduler.report(id);
    bool busy = report.restores || std::ranges::count(plan.expired, id) > 0;
    for (const ModelStep& step : plan.steps) {
      for (const Work& work : step.work) busy |= work.sequence.request == id;
    }
    require(busy != report.wait.has_value(), "a request's reason to wait does not match the plan");
    require(busy || clients.at(id).paused == (report.wait == WaitReason::SlowReader), "a pause is misreported");
    require(!report.set_back || report.preemptions > 0, "a request is set back without a preemption");
  }
}

Plan Simulation::step() {
  Plan plan = scheduler.plan(now);
  check_standings(plan);
  StepResult result;
  for (ModelStep& step : plan.steps) result.push_back(carry_out(step));
  scheduler.commit(plan, result);
  for (const RequestId id : plan.expired) {
    clients.at(id).expired = true;
    end(id);
  }
  for (const ModelStep& step : plan.steps) {
    for (const Work& work : step.work) {
      totals.computed_tokens += std::ssize(work.tokens);
      totals.drafted_tokens += work.draft_tokens;
      const Client& client = clients.at(work.sequence.request);
      if (!client.report && std::ranges::all_of(client.choices, &Choice::finished)) end(work.sequence.request);
      if (guess_quality && work.logit_rows > 0) scheduler.offer_draft(work.sequence, guess(work.sequence, 12));
    }
  }
  scheduler.audit();
  if (plan.steps.empty() && plan.expired.empty()) {
    require(std::ranges::all_of(active, [&](RequestId id) { return clients.at(id).paused; }), "a request is stuck");
    now = plan.wake_at.value_or(now);
  }
  return plan;
}

void Simulation::run() {
  for (int steps = 0; steps < 100000; ++steps) {
    const Plan plan = step();
    if (plan.steps.empty() && !plan.wake_at) return;
  }
  require(false, "the work never ends");
}

RequestReport Simulation::complete(Submission submission) {
  const RequestId id = submit(std::move(submission));
  run();
  return clients.at(id).report.value();
}

}  // namespace tickwise::test
