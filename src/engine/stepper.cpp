#include "engine/stepper.h"

#include <utility>

#include "base/error.h"
#include "engine/draft_model.h"
#include "engine/echo.h"
#include "engine/faults.h"
#include "engine/page_ops.h"
#include "grammar/effort.h"
#include "scheduler/step_watcher.h"

namespace tickwise {
namespace {

constexpr std::uint64_t kDefaultDiskCacheBytes = std::uint64_t{16} << 30;

std::unique_ptr<SnapshotStore> make_store(const Runtime& runtime) {
  const EngineOptions& options = runtime.options();
  const std::uint64_t memory = runtime.budget().for_snapshots();
  if (keeps_snapshots_on_disk(options)) {
    return make_disk_store({options.cache_dir, options.cache_size.value_or(kDefaultDiskCacheBytes), memory});
  }
  return takes_snapshots(options.cache_mode) ? make_memory_store(memory) : nullptr;
}

Error grammar_fault(const PreparedRequest& request, const grammar::Failure& cause) {
  return {Status::InvalidArgument, fmt::format("{}: the grammar {}", request.grammar_field, cause.what()),
          request.grammar_field, "grammar_failed"};
}

Submission submission_of(RequestId id, const Arrival& arrival, const Network& network) {
  const PreparedRequest& request = *arrival.request;
  Submission submission{.id = id,
                        .model = arrival.model,
                        .priority = request.priority,
                        .caller = request.caller,
                        .cache_salt = request.cache_salt,
                        .deadline = request.deadline ? std::optional(to_seconds(*request.deadline)) : std::nullopt};
  if (request.batch) {
    for (const PreparedBatch::Input& input : request.batch->inputs) submission.inputs.push_back(input.tokens);
    submission.every_row = needs_every_row(request.batch->pooling, network.is_encoder);
  } else {
    submission.prompt = request.prompt;
    submission.max_tokens = std::max(1, request.max_tokens);
    submission.choices = request.choices;
    submission.boundaries = request.boundaries;
    submission.scores_prompt = request.echo && request.logprobs;
  }
  return submission;
}

Segment segment_of(const Work& work, const PreparedRequest& request, const Network& network) {
  Segment segment = work.segment();
  if (network.is_encoder) {
    segment.leading_rows = request.batch->pooling == Pooling::Cls;
    segment.second_text = request.batch->inputs[work.sequence.choice].second_text;
  }
  return segment;
}

}  // namespace

Stepper::Stepper(Runtime& runtime, TimeSource now)
    : runtime_(runtime),
      now_(std::move(now)),
      store_(make_store(runtime)),
      recorder_(*runtime.options().telemetry, now_, requests_) {
  start_scheduler();
}

void Stepper::start_scheduler() {
  const EngineOptions& options = runtime_.options();
  SchedulerOptions scheduling{.cache_mode = options.cache_mode, .write_through = keeps_snapshots_on_disk(options)};
  if (options.latency_target_ms) scheduling.latency_target = *options.latency_target_ms / 1000;
  scheduler_.emplace(scheduling);
  if (store_) scheduler_->add_snapshots(store_->labels());
  for (const auto& [id, model] : models_) scheduler_->add_model(id, model.spec);
}

void Stepper::add_model(ModelId id, const LoadedModel& model, ModelSpec spec) {
  scheduler_->add_model(id, spec);
  if (StepWatcher* watcher = runtime_.options().telemetry->step_watcher()) watcher->model_added(spec);
  models_.emplace(id, Model{&model, std::move(spec)});
  recorder_.add_model(id, model.info.name, *scheduler_);
}

bool Stepper::is_idle(ModelId id) const {
  return models_.at(id).requests == 0 && !scheduler_->has_unsaved_pages(id);
}

void Stepper::remove_model(ModelId id) {
  scheduler_->remove_model(id);
  models_.erase(id);
  recorder_.remove_model(id);
}

void Stepper::clear_cache() {
  scheduler_->drop_cached();
  if (store_) store_->clear();
}

void Stepper::wait_for_disk() const {
  if (store_) store_->flush();
}

// Other processes that share its directory change the store at any time.
void Stepper::follow_store() {
  if (!store_) return;
  scheduler_->forget_snapshots(store_->take_dropped());
  scheduler_->add_snapshots(store_->take_adopted());
}

void Stepper::add(Arrival arrival) {
  const auto entry = requests_.emplace(next_id_++, ActiveRequest{std::move(arrival)}).first;
  ActiveRequest& active = entry->second;
  const PreparedRequest& request = *active.request;
  ++models_.at(active.model).requests;
  if (lost_) {
    active.error = lost_;
    end(entry, {});
    return;
  }
  try {
    active.choices.resize(request.choices);
    if (request.batch) active.inputs.resize(request.batch->inputs.size());
    active.unfinished = request.choices + static_cast<int>(active.inputs.size());
    scheduler_->add(submission_of(entry->first, active, models_.at(active.model).loaded->network), now_());
    active.report = &scheduler_->report(entry->first);
  } catch (const std::exception& cause) {
    active.error = engine_fault(cause);
    end(entry, {});
  }
}

Stepper::Next Stepper::step() {
  Next next;
  recorder_.begin();
  try {
    next = take_step();
  } catch (const std::exception& cause) {
    recover(engine_fault(cause));
  }
  recorder_.end(*scheduler_, !next.busy);
  return next;
}

// A new scheduler has no pages to save, and gets no request, so it plans nothing.
void Stepper::lose_device(const Error& error) {
  if (lost_) return;
  lost_ = error;
  recover(error);
}

// After an exception from the scheduler itself, or with the pages gone, nothing that it holds can be trusted.
void Stepper::recover(const Error& error) {
  for (auto request = requests_.begin(); request != requests_.end();) {
    request->second.error = error;
    request = end(request, *request->second.report);
  }
  start_scheduler();
}

Stepper::Next Stepper::take_step() {
  heed_readers();
  end_finished();

  StepWatcher* watcher = runtime_.options().telemetry->step_watcher();
  if (watcher != nullptr) watcher->planning(now_());
  follow_store();
  Plan plan = scheduler_->plan(now_());
  recorder_.planned(plan);
  if (!plan.steps.empty()) {
    StepResult result;
    for (ModelStep& step : plan.steps) {
      recorder_.begin_model(step);
      const ThreadPool& pool = runtime_.device().pool();
      const double parallel_before = pool.parallel_seconds();
      result.push_back(run(step));
      recorder_.end_model(step, result.back(), pool.parallel_seconds() - parallel_before);
      if (lost_) {
        recover(*lost_);
        return {};
      }
      if (watcher != nullptr) watcher->ran(step, result.back());
    }
    scheduler_->commit(plan, result);
    recorder_.committed(plan);
    offer_drafts(plan);
  }
  for (const RequestId id : plan.expired) {
    requests_.at(id).error = Error(Status::DeadlineExceeded, "the request ran past its timeout", "timeout");
  }
  end_finished();
  return {.busy = !plan.steps.empty() || !plan.expired.empty(), .wake_at = plan.wake_at};
}

void Stepper::heed_readers() {
  for (auto& [id, active] : requests_) {
    if (active.channel->cancelled()) {
      active.error = Error(Status::Cancelled, "the request was cancelled");
    } else if (active.channel->full() != active.paused) {
      active.paused = !active.paused;
      scheduler_->set_paused(id, active.paused);
    }
  }
}

ModelStepResult Stepper::run(ModelStep& step) {
  const LoadedModel& model = *models_.at(step.model).loaded;
  ModelStepResult result;
  try {
    run_cache_ops(step, *model.network.backend, store_.get(), now_, result);
    recorder_.pages_moved(step, result);
    if (model.draft) {
      result.draft_runs = run_draft_model(step, *model.draft, model.text->tokenizer().size(), now_, recorder_);
      if (!result.draft_runs.empty()) recorder_.lap(telemetry::Stage::Draft);
    }
    if (step.work.empty()) return result;

    const double start = now_();
    Batch batch;
    batch.reserve(step.work.size());
    for (const Work& work : step.work) {
      batch.push_back(segment_of(work, *requests_.at(work.sequence.request).request, model.network));
    }
    MaskThread::Work masks = start_masks(step);
    recorder_.lap(telemetry::Stage::PrepareInput);
    const std::span<float> rows = recorder_.run(*model.network.backend, batch);
    recorder_.lap(telemetry::Stage::Model);
    if (std::exchange(masks, nullptr)) recorder_.lap(telemetry::Stage::LogitsProcessing);
    if (model.purpose.task == Task::Generate) {
      score(step, rows, result);
      sample(step, rows, result);
    } else {
      pool(step, batch, rows, result);
    }
    result.seconds = now_() - start;
  } catch (const std::exception& cause) {
    result.failed = true;
    if (const Error* loss = as_device_loss(cause)) {
      lost_ = *loss;
      return result;
    }
    const Error error = engine_fault(cause);
    for (const Work& work : step.work) requests_.at(work.sequence.request).error = error;
  }
  return result;
}

MaskThread::Work Stepper::start_masks(const ModelStep& step) {
  std::vector<MaskThread::Job> jobs;
  for (const Work& work : step.work) {
    const ActiveRequest& active = requests_.at(work.sequence.request);
    Choice* choice = active.request->grammar ? active.choices[work.sequence.choice].get() : nullptr;
    if (choice != nullptr && work.sampled_rows() > 0)
      jobs.push_back({choice, std::span(work.tokens).last(work.draft_tokens)});
  }
  return masks_.start(std::move(jobs));
}

// For the requests that asked for an echo. One that wants no token ends here.
void Stepper::score(const ModelStep& step, std::span<const float> logits, ModelStepResult& result) {
  const std::size_t width = models_.at(step.model).loaded->network.vocabulary;
  result.work.resize(step.work.size());
  for (std::size_t index = 0; index < step.work.size(); ++index) {
    const Work& work = step.work[index];
    ActiveRequest& active = requests_.at(work.sequence.request);
    const std::span<const float> rows = logits.first(work.scoring_rows * width);
    logits = logits.subspan(work.logit_rows * width);
    if (!active.request->echo || active.echoed || work.logit_rows == 0) continue;
    try {
      if (!rows.empty()) score_prompt(*active.request, rows, width, runtime_.device().pool(), active.scores);
    } catch (const std::exception& cause) {
      active.error = engine_fault(cause);
    }
    recorder_.lap(telemetry::Stage::LogitsProcessing);
    if (work.sampled_rows() == 0) continue;
    active.echoed = true;
    if (!active.error) active.channel->send_echo(std::exchange(active.scores, {}));
    if (active.request->max_tokens > 0) continue;
    result.work[index].finished = true;
    --active.unfinished;
  }
}

void Stepper::sample(const ModelStep& step, std::span<float> logits, ModelStepResult& result) {
  struct Draw {
    std::size_t work;
    ActiveRequest* active;
    std::span<float> logits;
    std::vector<OutputToken> output;
    std::optional<Error> error;
    DrawTimes times;
  };
  const LoadedModel& model = *models_.at(step.model).loaded;
  std::vector<Draw> draws;
  for (std::size_t index = 0; index < step.work.size(); ++index) {
    const Work& work = step.work[index];
    logits = logits.subspan(static_cast<std::size_t>(work.scoring_rows) * model.network.vocabulary);
    const std::size_t values = static_cast<std::size_t>(work.sampled_rows()) * model.network.vocabulary;
    if (values > 0 && !result.work[index].finished)
      draws.push_back({index, &requests_.at(work.sequence.request), logits.first(values)});
    logits = logits.subspan(values);
  }

  using Guessing = Choice::Guessing;
  const Guessing guessing = runtime_.options().speculate == Speculation::Off ? Guessing::Off
                            : model.draft                                    ? Guessing::Forced
                                                                             : Guessing::ForcedAndLookUp;
  runtime_.device().pool().parallel_for(static_cast<int>(draws.size()), [&](int index, int /*thread*/) {
    Draw& draw = draws[index];
    const Work& work = step.work[draw.work];
    try {
      std::unique_ptr<Choice>& choice = draw.active->choices[work.sequence.choice];
      if (!choice) choice = std::make_unique<Choice>(*draw.active->request, work.sequence.choice, guessing);
      draw.times = choice->advance(draw.logits, std::span(work.tokens).last(work.draft_tokens), draw.output);
    } catch (const grammar::Failure& cause) {
      draw.error = grammar_fault(*draw.active->request, cause);
    } catch (const std::exception& cause) {
      draw.error = engine_fault(cause);
    }
  });

  DrawTimes times;
  for (Draw& draw : draws) {
    times += draw.times;
    WorkResult& done = result.work[draw.work];
    ActiveRequest& active = *draw.active;
    done.finished = draw.error || draw.output.back().finish_reason;
    for (OutputToken& token : draw.output) {
      done.tokens.push_back(token.chosen.token);
      active.unsent.push_back(std::move(token));
    }
    active.generated += static_cast<int>(draw.output.size());
    if (draw.error) active.error = std::move(draw.error);  // A bad row ends only its own request.
    if (done.finished) {
      active.choices[step.work[draw.work].sequence.choice].reset();
      --active.unfinished;
    }
  }
  recorder_.sampled(times);
}

void Stepper::pool(const ModelStep& step, const Batch& batch, std::span<const float> rows, ModelStepResult& result) {
  struct Part {
    std::size_t work;
    ActiveRequest* active;
    std::span<const float> rows;
    bool complete = false;
    std::optional<Error> error;
  };
  const LoadedModel& model = *models_.at(step.model).loaded;
  std::vector<Part> parts;
  for (std::size_t index = 0; index < batch.size(); ++index) {
    const std::size_t values = static_cast<std::size_t>(batch[index].logit_rows) * model.network.output_width;
    if (values > 0) parts.push_back({index, &requests_.at(step.work[index].sequence.request), rows.first(values)});
    rows = rows.subspan(values);
  }

  runtime_.device().pool().parallel_for(static_cast<int>(parts.size()), [&](int index, int /*thread*/) {
    Part& part = parts[index];
    const int input = step.work[part.work].sequence.choice;
    try {
      part.complete = part.active->inputs[input].add(*part.active->request->batch, input, batch[part.work], part.rows,
                                                     model.score_head);
    } catch (const std::exception& cause) {
      part.error = engine_fault(cause);
    }
  });

  result.work.resize(step.work.size());
  for (Part& part : parts) {
    if (part.complete) --part.active->unfinished;
    if (!part.active->error) part.active->error = std::move(part.error);
  }
  recorder_.lap(telemetry::Stage::LogitsProcessing);
}

void Stepper::offer_drafts(const Plan& plan) {
  for (const ModelStep& step : plan.steps) {
    if (models_.at(step.model).loaded->purpose.task != Task::Generate) continue;
    for (const Work& work : step.work) {
      const Choice* choice = requests_.at(work.sequence.request).choices[work.sequence.choice].get();
      if (work.logit_rows == 0 || choice == nullptr || choice->guesses().empty()) continue;
      scheduler_->offer_draft(work.sequence, choice->guesses(), choice->guesses_are_forced());
    }
  }
}

void Stepper::end_all(const Error& error) {
  for (auto& [id, active] : requests_) active.error = error;
  end_finished();
}

void Stepper::end_finished() {
  for (auto request = requests_.begin(); request != requests_.end();) {
    const bool over = request->second.error || request->second.unfinished == 0;
    request = over ? end(request, scheduler_->remove(request->first)) : std::next(request);
  }
}

// The one place where a request ends.
ActiveRequests::iterator Stepper::end(ActiveRequests::iterator request, const RequestReport& report) {
  ActiveRequest& active = request->second;
  Final final{.usage = {.prompt_tokens = active.request->prompt_tokens(),
                        .cached_tokens = report.cached_tokens,
                        .completion_tokens = active.generated,
                        .truncated_tokens = active.request->truncated_tokens},
              .error = std::move(active.error)};
  --models_.at(active.model).requests;
  active.report = nullptr;
  if (!active.request->has_large_answer()) ended_bytes_ += active.request->bytes();
  ended_.emplace_back(std::move(active), std::move(final));
  return requests_.erase(request);
}

void Stepper::deliver() {
  for (auto& [id, active] : requests_) {
    recorder_.sending(active, false);
    active.channel->send(active.unsent);
  }
  for (auto& [active, final] : ended_) {
    recorder_.sending(active, true);
    active.channel->send(active.unsent);
    InputValues values(final.error ? 0 : active.inputs.size());
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = active.inputs[index].take();
    active.channel->close(std::move(values), std::move(final));
  }
  ended_.clear();
}

}  // namespace tickwise
