#pragma once

#include <atomic>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "engine/doorbell.h"
#include "engine/stepper.h"
#include "engine/warm_up.h"

namespace tickwise {

// The engine's thread, and the door to it. Any thread may call any method. Only the first three wait for a step.
class StepLoop {
 public:
  explicit StepLoop(Runtime& runtime);
  // Ends the requests in flight with Status::Unavailable, and writes the snapshots that are still due.
  ~StepLoop();

  // Warms the model up and opens it to requests. It must live until remove_model has returned, or the loop is gone.
  // Fills in the peaks of its info, since only this thread may use the pool.
  ModelId add_model(LoadedModel& model);
  // Closes the model to new requests, and waits for those that it has.
  void remove_model(ModelId model);
  void clear_cache();

  // Stops the engine for good: all requests, in flight or to come, end with this error. Only the first call counts.
  void lose_device(const Error& error);
  // Throws that error, if there is one.
  void require_devices() const;

  // Throws that error, or Status::ResourceExhausted if the queue is full, so that no request is prepared in vain.
  void require_room() const;
  // Throws those too, and Status::Unavailable if the model has been closed.
  std::shared_ptr<Channel> submit(ModelId model, std::shared_ptr<const PreparedRequest> request);

 private:
  struct Joining {
    ModelId id;
    LoadedModel* model;
    WarmUp warm_up;
    std::promise<void> done;
  };

  struct Leaving {
    ModelId id;
    std::promise<void> done;
  };

  struct Mail {
    std::vector<Arrival> arrivals;
    std::list<Joining> joining;
    std::list<Leaving> leaving;
    std::vector<std::promise<void>> clearings;
  };

  void require_room_locked(std::uint64_t incoming_bytes) const;
  void require_echo_fits(const PreparedRequest& request, std::uint64_t bytes) const;
  void run();
  bool take_mail();
  void warm_up_one_batch();
  void release_idle_models();
  void publish();
  void shut_down();

  telemetry::Telemetry& telemetry_;
  const int max_queue_;
  const std::uint64_t max_request_bytes_;
  const std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  // Of embeddings, rankings and echoes. They count until their channel goes: a slow reader holds the whole answer.
  const std::shared_ptr<std::atomic<std::uint64_t>> batch_bytes_ = std::make_shared<std::atomic<std::uint64_t>>(0);

  mutable std::mutex mutex_;  // Guards this group, and is never held during a step.
  Mail mail_;
  std::set<ModelId> open_models_;
  ModelId next_model_ = 0;
  bool stopping_ = false;
  std::optional<Error> lost_;
  int waiting_ = 0;                    // For their first admission, in the mail or in the scheduler.
  std::uint64_t submitted_bytes_ = 0;  // Of generations, like the next one.
  std::uint64_t ended_bytes_ = 0;

  // Only the engine's thread touches these.
  Stepper stepper_;
  std::list<Joining> joining_;
  std::list<Leaving> leaving_;
  std::vector<std::promise<void>> cleared_;  // They are told after the step, which brings the counts up to date.

  std::thread thread_;
};

}  // namespace tickwise
