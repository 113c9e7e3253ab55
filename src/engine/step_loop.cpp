#include "engine/step_loop.h"

#include <pthread.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/faults.h"

namespace tickwise {

StepLoop::StepLoop(Runtime& runtime)
    : telemetry_(*runtime.options().telemetry),
      max_queue_(runtime.options().max_queue),
      max_request_bytes_(runtime.budget().for_requests()),
      stepper_(runtime, real_time),
      thread_([this] { run(); }) {}

StepLoop::~StepLoop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  doorbell_->ring();
  thread_.join();
}

ModelId StepLoop::add_model(LoadedModel& model) {
  std::unique_lock lock(mutex_);
  const ModelId id = next_model_++;
  std::future<void> done = mail_.joining.emplace_back(Joining{id, &model, WarmUp(model)}).done.get_future();
  lock.unlock();
  doorbell_->ring();
  done.get();
  lock.lock();
  open_models_.insert(id);
  return id;
}

void StepLoop::remove_model(ModelId model) {
  std::unique_lock lock(mutex_);
  open_models_.erase(model);
  std::future<void> done = mail_.leaving.emplace_back(Leaving{model}).done.get_future();
  lock.unlock();
  doorbell_->ring();
  done.get();
}

void StepLoop::clear_cache() {
  std::unique_lock lock(mutex_);
  std::future<void> done = mail_.clearings.emplace_back().get_future();
  lock.unlock();
  doorbell_->ring();
  done.get();
  stepper_.wait_for_disk();
}

void StepLoop::lose_device(const Error& error) {
  {
    const std::lock_guard lock(mutex_);
    if (lost_) return;
    lost_ = error;
    telemetry_.set_device_lost(error.what());
  }
  write_log(LogLevel::Error, "no more requests are served until a restart: {}", error.what());
  doorbell_->ring();
}

void StepLoop::require_devices() const {
  const std::lock_guard lock(mutex_);
  if (lost_) throw Error(*lost_);
}

void StepLoop::require_room() const {
  const std::lock_guard lock(mutex_);
  require_room_locked(0);
}

void StepLoop::require_room_locked(std::uint64_t incoming_bytes) const {
  if (lost_) throw Error(*lost_);
  if (waiting_ >= max_queue_) {
    throw Error(Status::ResourceExhausted,
                fmt::format("the queue is full: its limit is {} waiting requests (--max-queue)", max_queue_), {},
                "queue_full");
  }
  const std::uint64_t held = submitted_bytes_ - ended_bytes_ + *batch_bytes_;
  if (held > 0 && held + incoming_bytes >= max_request_bytes_) {
    throw Error(Status::ResourceExhausted,
                fmt::format("the queue is full: its requests fill their {} of the memory budget (--memory)",
                            format_size(max_request_bytes_)),
                {}, "queue_full");
  }
}

// Refuses what even an empty queue would.
void StepLoop::require_echo_fits(const PreparedRequest& request, std::uint64_t bytes) const {
  if (bytes > max_request_bytes_) {
    refuse_field("echo", "the prompt and its logprobs need {}, and the memory budget leaves {} for requests (--memory)",
                 format_size(bytes), format_size(max_request_bytes_));
  }
  if (request.earlier_echo_bytes > 0 && request.earlier_echo_bytes + bytes >= max_request_bytes_) {
    refuse_field("echo",
                 "the prompts fill the {} that the memory budget leaves for requests (--memory): send smaller batches",
                 format_size(max_request_bytes_));
  }
}

std::shared_ptr<Channel> StepLoop::submit(ModelId model, std::shared_ptr<const PreparedRequest> request) {
  const std::uint64_t bytes = request->bytes();
  const std::uint64_t batch_bytes = request->has_large_answer() ? bytes : 0;
  if (request->echo) require_echo_fits(*request, bytes);
  std::shared_ptr<Channel> channel;
  {
    const std::lock_guard lock(mutex_);
    if (!open_models_.contains(model)) fail(Status::Unavailable, "model {} is being unloaded", quote(request->model));
    require_room_locked(batch_bytes);
    *batch_bytes_ += batch_bytes;
    channel.reset(new Channel(doorbell_), [total = batch_bytes_, batch_bytes](const Channel* ended) {
      delete ended;
      *total -= batch_bytes;
    });
    request->timeline->enter(Phase::Queue);
    mail_.arrivals.push_back({model, std::move(request), channel});
    submitted_bytes_ += bytes - batch_bytes;
    ++waiting_;
  }
  doorbell_->ring();
  return channel;
}

void StepLoop::run() {
  pthread_setname_np(pthread_self(), "tickwise-step");
  while (take_mail()) {
    const Stepper::Next next = stepper_.step();
    // Before any reader hears of it, so that /health and the next request agree with what the reader is told.
    if (const std::optional<Error>& loss = stepper_.lost()) lose_device(*loss);
    publish();
    stepper_.deliver();
    for (std::promise<void>& done : std::exchange(cleared_, {})) done.set_value();
    warm_up_one_batch();
    release_idle_models();
    if (next.busy || !joining_.empty()) continue;
    doorbell_->wait(next.wake_at ? std::optional(to_time_point(*next.wake_at)) : std::nullopt);
  }
  shut_down();
}

// Returns whether to go on.
bool StepLoop::take_mail() {
  std::unique_lock lock(mutex_);
  Mail mail = std::exchange(mail_, {});
  const bool go_on = !stopping_;
  const std::optional<Error> loss = lost_;
  lock.unlock();
  if (loss) stepper_.lose_device(*loss);
  if (!mail.clearings.empty()) stepper_.clear_cache();
  cleared_ = std::move(mail.clearings);
  for (Arrival& arrival : mail.arrivals) stepper_.add(std::move(arrival));
  joining_.splice(joining_.end(), mail.joining);
  leaving_.splice(leaving_.end(), mail.leaving);
  return go_on;
}

void StepLoop::warm_up_one_batch() {
  if (joining_.empty()) return;
  Joining& joining = joining_.front();
  try {
    require_devices();
    if (!joining.warm_up.advance(real_time)) return;
    measure_peaks(*joining.model);
    stepper_.add_model(joining.id, *joining.model, joining.warm_up.spec());
    joining.done.set_value();
  } catch (const std::exception& cause) {
    // At once, so that no other model's step comes in between.
    if (const Error* loss = as_device_loss(cause)) lose_device(*loss);
    joining.done.set_exception(std::current_exception());
  }
  joining_.pop_front();
}

void StepLoop::release_idle_models() {
  std::erase_if(leaving_, [&](Leaving& leaving) {
    if (!stepper_.is_idle(leaving.id)) return false;
    stepper_.remove_model(leaving.id);
    leaving.done.set_value();
    return true;
  });
}

void StepLoop::publish() {
  const std::lock_guard lock(mutex_);
  waiting_ = stepper_.waiting() + static_cast<int>(mail_.arrivals.size());
  ended_bytes_ = stepper_.ended_bytes();
}

void StepLoop::shut_down() {
  stepper_.end_all(Error(Status::Unavailable, "the engine is shutting down"));
  stepper_.deliver();
  // With no request left, only pages on their way to the disk make steps.
  for (Stepper::Next next = stepper_.step(); next.busy || next.wake_at; next = stepper_.step()) {
    if (!next.busy) std::this_thread::sleep_until(to_time_point(*next.wake_at));
  }
}

}  // namespace tickwise
