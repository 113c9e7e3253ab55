#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/active_request.h"
#include "engine/mask_thread.h"
#include "engine/recorder.h"
#include "engine/time_source.h"
#include "runtime/runtime.h"
#include "scheduler/scheduler.h"
#include "store/snapshot_store.h"

namespace tickwise {

// Takes the requests in flight through their steps: schedule, run, sample, commit. One thread calls it, and it never
// waits. Every request that is added gets exactly one Final.
class Stepper {
 public:
  // What to do after step().
  struct Next {
    bool busy = false;              // Step again at once.
    std::optional<double> wake_at;  // Else sleep until then, or until something happens.
  };

  // The runtime's options have a telemetry.
  Stepper(Runtime& runtime, TimeSource now);

  // `model` lives until it is removed, which it may be once it is idle.
  void add_model(ModelId id, const LoadedModel& model, ModelSpec spec);
  bool is_idle(ModelId id) const;
  void remove_model(ModelId id);
  void clear_cache();
  // The only method that other threads may call.
  void wait_for_disk() const;

  void add(Arrival arrival);
  Next step();
  void end_all(const Error& error);
  // Ends every request, now and to come, with this error, and never calls a back end again. A step does it by itself.
  void lose_device(const Error& error);
  const std::optional<Error>& lost() const { return lost_; }
  // Hands the new tokens and Finals to their readers. It stands apart so that the room that they leave can be published
  // first.
  void deliver();

  // Requests that have never been admitted.
  int waiting() const { return scheduler_->waiting(); }
  // PreparedRequest::bytes() of the generations that have ended.
  std::uint64_t ended_bytes() const { return ended_bytes_; }
  void audit() const { scheduler_->audit(); }

 private:
  struct Model {
    const LoadedModel* loaded;
    ModelSpec spec;
    int requests = 0;
  };

  void start_scheduler();
  void follow_store();
  void recover(const Error& error);
  Next take_step();
  void heed_readers();
  ModelStepResult run(ModelStep& step);
  MaskThread::Work start_masks(const ModelStep& step);
  void score(const ModelStep& step, std::span<const float> logits, ModelStepResult& result);
  void sample(const ModelStep& step, std::span<float> logits, ModelStepResult& result);
  void pool(const ModelStep& step, const Batch& batch, std::span<const float> rows, ModelStepResult& result);
  void offer_drafts(const Plan& plan);
  void end_finished();
  ActiveRequests::iterator end(ActiveRequests::iterator request, const RequestReport& report);

  Runtime& runtime_;
  TimeSource now_;
  std::unique_ptr<SnapshotStore> store_;  // Null when the cache mode takes no snapshots.
  std::optional<Scheduler> scheduler_;
  std::map<ModelId, Model> models_;
  ActiveRequests requests_;
  std::vector<std::pair<ActiveRequest, Final>> ended_;  // Until they are delivered.
  RequestId next_id_ = 0;
  Recorder recorder_;
  MaskThread masks_;
  std::uint64_t ended_bytes_ = 0;
  std::optional<Error> lost_;
};

}  // namespace tickwise
