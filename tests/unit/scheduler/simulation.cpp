#include "simulation.h"

#include <algorithm>
#include <numeric>
#include <set>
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

// Checks that the slot has the state of exactly the tokens before the segment, and moves it on as a back end does.
void move_state(std::map<int, std::uint64_t>& slot, const Segment& segment, std::uint64_t before,
                std::span<const std::uint64_t> after) {
  int position = segment.first_position;
  require(position == 0 || (slot.contains(position) && slot[position] == before), "a state slot has the wrong state");
  slot.erase(slot.upper_bound(position), slot.end());
  const int resumable = segment.end_position() - segment.tentative;
  for (const std::uint64_t state : after) {
    if (++position >= resumable) slot[position] = state;
  }
  slot.erase(slot.begin(), slot.lower_bound(resumable));
}

}  // namespace

double Machine::seconds(const StepShape& shape) const {
  if (shape.tokens == 0) return 0;
  return scale * (0.028 + 0.0028 * std::max(0, shape.tokens - 4) + 0.0001 * shape.logit_rows +
                  5e-6 * static_cast<double>(shape.positions_read) + 3.5e-7 * static_cast<double>(shape.attended));
}

ExecutorSpec Machine::spec(int pages, int state_slots) const {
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
  spec.state_slots = state_slots;
  if (state_slots > 0) spec.state_bytes = scaled(19 << 20);
  return spec;
}

ExecutorSpec Machine::encoder_spec() const {
  ExecutorSpec encoder = spec(0);
  encoder.page_bytes = 0;
  encoder.max_logit_rows = encoder.max_tokens;
  encoder.is_encoder = true;
  return encoder;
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
  FakeModel& model = models_.insert_or_assign(id, FakeModel{Backend(spec.target, machine)}).first->second;
  if (spec.draft) {
    const Machine small{static_cast<double>(spec.draft->page_bytes) / (6 << 20)};
    model.draft.emplace(*spec.draft, small);
  }
}

RequestId Simulation::submit(Submission submission) {
  submission.id = ++last_id_;
  scheduler.add(submission, now);
  Client& client = clients[last_id_] = {submission, now};
  for (const std::vector<Token>& text :
       submission.inputs.empty() ? std::vector(submission.choices, submission.prompt) : submission.inputs) {
    Choice& choice = client.choices.emplace_back(Choice{.tokens = text});
    std::uint64_t state = first_state(submission);
    for (const Token token : text) choice.states.push_back(state = mix(state, token));
  }
  active.push_back(last_id_);
  return last_id_;
}

void Simulation::end(RequestId id) {
  require(std::erase(active, id) == 1, "a request ended twice");
  const RequestReport& report = clients.at(id).report.emplace(scheduler.remove(id));
  clients.at(id).ended = now;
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

PageOpResult Simulation::use_store(const PageOp& op, Page& page) {
  if (op.kind == PageOp::Kind::Save) {
    if (store_busy) return {PageOpStatus::Busy};
    if (chance(store_fault_chance)) return {PageOpStatus::Failed};
    store[op.label.key] = {op.label, page};
    return {PageOpStatus::Done, save_seconds};
  }
  if (chance(store_fault_chance)) store.erase(op.label.key);
  page.fill(0);
  if (!store.contains(op.label.key)) return {PageOpStatus::Failed};
  page = store[op.label.key].second;
  return {PageOpStatus::Done, restore_seconds};
}

PageOpResult Simulation::carry_out(Backend& backend, const PageOp& op) {
  Page& page = backend.pages.at(op.page);
  PageOpResult result{PageOpStatus::Done, 0.001 * backend.machine.scale};
  if (op.kind == PageOp::Kind::Copy) {
    page = backend.pages.at(op.source);
  } else {
    result = use_store(op, page);
  }
  if (result.status == PageOpStatus::Done) ++page_ops[static_cast<int>(op.kind)];
  now += result.seconds;
  return result;
}

PageOpResult Simulation::carry_out_on_state(Backend& backend, const PageOp& op) {
  const bool copies = op.kind == PageOp::Kind::Copy;
  require(copies || op.label.is_state(), "a state is stored under a page's label");
  Page bytes{};
  if (op.kind != PageOp::Kind::Restore) {
    StateByPosition& source = backend.slots.at(copies ? op.source : op.page);
    require(source.contains(op.position), "a slot is read where it cannot resume");
    bytes[0] = source[op.position];
    source = {{op.position, bytes[0]}};
  }
  const PageOpResult result = copies ? PageOpResult{PageOpStatus::Done, 0.003} : use_store(op, bytes);
  backend.slots.at(op.page) = {{op.position, bytes[0]}};
  if (result.status == PageOpStatus::Done) ++state_ops[static_cast<int>(op.kind)];
  now += result.seconds;
  return result;
}

std::vector<std::vector<std::uint64_t>> Simulation::run_batch(Backend& backend, const Batch& batch,
                                                              const std::vector<SequenceId>& owners) {
  const StepShape shape = shape_of(batch);
  require(shape.tokens <= backend.spec.max_tokens, "too many tokens");
  require(shape.logit_rows <= backend.spec.max_logit_rows, "too many logit rows");
  std::map<PageId, std::size_t> writers;
  std::set<StateSlot> written_slots;
  std::vector<std::vector<std::uint64_t>> states(batch.size());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Segment& segment = batch[i];
    const Choice& owner = choice(owners[i]);
    int position = segment.first_position;
    require(!segment.tokens.empty(), "an empty segment");
    require((segment.state_slot == kNoStateSlot) == backend.slots.empty(), "a state slot is missing, or is not needed");
    if (backend.spec.is_encoder) {
      require(position == 0 && std::ranges::equal(segment.tokens, owner.tokens), "an encoder's input is not whole");
      continue;
    }
    require(position + segment.tokens.size() <= segment.pages.size() * kPageTokens, "too few pages");
    std::uint64_t state =
        position == 0 ? first_state(clients.at(owners[i].request).submission) : owner.states.at(position - 1);
    const std::uint64_t before = state;
    for (const Token token : segment.tokens) {
      require(position >= std::ssize(owner.tokens) || token == owner.tokens[position], "a wrong known token");
      const PageId page = segment.pages[position / kPageTokens];
      require(writers.emplace(page, i).first->second == i, "two segments write one page");
      backend.pages.at(page)[position++ % kPageTokens] = state = mix(state, token);
      states[i].push_back(state);
    }
    if (backend.slots.empty()) continue;
    require(written_slots.insert(segment.state_slot).second, "two segments write one state slot");
    move_state(backend.slots.at(segment.state_slot), segment, before, states[i]);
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
    batch.push_back({turn.tokens, turn.first_position, turn.guesses > 0 ? 1 : 0, turn.pages, turn.state_slot});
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
      if (!draft.slots.empty()) draft.slots[turn.state_slot][position + 1] = state;
      rounds[round].add_segment(position, 1, 1);
    }
  }
  for (const StepShape& round : rounds) {
    result.draft_runs.push_back({round, draft.machine.seconds(round)});
    now += result.draft_runs.back().seconds;
  }
}

void Simulation::verify_input(const Work& work) {
  Choice& input = choice(work.sequence);
  const int end = work.segment().end_position();
  input.finished = end == std::ssize(input.tokens);
  require(work.draft_tokens == 0, "guesses for an input");
  if (!clients.at(work.sequence.request).submission.every_row) {
    require(work.logit_rows == (input.finished ? 1 : 0), "wrong rows for an input");
    return;
  }
  require(work.logit_rows == std::ssize(work.tokens) && work.first_position <= input.rows, "a token has no row");
  input.rows = std::max(input.rows, end);
}

WorkResult Simulation::verify(const Work& work, const std::vector<std::uint64_t>& states) {
  const Client& client = clients.at(work.sequence.request);
  Choice& owner = choice(work.sequence);
  require(!client.paused && !owner.finished, "work for a sequence that is paused or has finished");
  if (!client.submission.inputs.empty()) {
    verify_input(work);
    return {};
  }
  const int known_end = work.first_position + static_cast<int>(work.tokens.size()) - work.draft_tokens;
  require(work.sampled_rows() == (known_end == std::ssize(owner.tokens) ? 1 + work.draft_tokens : 0),
          "wrong logit rows");
  // Whichever choice computes them, the prompt's rows come once and in order.
  int& scored = choice({work.sequence.request, 0}).rows;
  const int to_score = client.submission.scores_prompt ? static_cast<int>(client.submission.prompt.size()) - 1 : 0;
  require(work.scoring_rows == 0 || work.first_position + work.segment().first_logit_row() == scored,
          "a row is skipped");
  scored += work.scoring_rows;
  require(scored <= to_score && scored >= std::min(known_end, to_score), "wrong scoring rows");
  WorkResult result;
  for (std::size_t row = states.size() - work.sampled_rows(); row < states.size(); ++row) {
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
  for (const PageOp& op : step.state_ops) result.state_ops.push_back(carry_out_on_state(model.target, op));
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
  for (const Segment& segment : batch) {
    if (result.failed && segment.state_slot != kNoStateSlot) model.target.slots[segment.state_slot].clear();
  }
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
      if (guess_quality && work.sampled_rows() > 0) scheduler.offer_draft(work.sequence, guess(work.sequence, 12));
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
