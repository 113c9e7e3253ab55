#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/channel.h"
#include "engine/choice.h"
#include "engine/prepared_request.h"
#include "engine/time_source.h"
#include "runtime/runtime.h"
#include "scheduler/scheduler.h"
#include "store/snapshot_store.h"

namespace tickwise {

// A request as it is handed to the engine's thread.
struct Arrival {
  ModelId model = 0;
  std::shared_ptr<const PreparedRequest> request;
  std::shared_ptr<Channel> channel;
};

// Takes the requests in flight through their steps: schedule, run, sample, commit. One thread calls it, and it never
// waits. Every request that is added gets exactly one Final.
class Stepper {
 public:
  // What to do after step().
  struct Next {
    bool busy = false;              // Step again at once.
    std::optional<double> wake_at;  // Else sleep until then, or until something happens.
  };

  Stepper(Runtime& runtime, TimeSource now);

  // `model` lives until it is removed, which it may be once it is idle.
  void add_model(ModelId id, const LoadedModel& model, ModelSpec spec);
  bool is_idle(ModelId id) const;
  void remove_model(ModelId id);

  void add(Arrival arrival);
  Next step();
  void end_all(const Error& error);
  // Hands the new tokens and Finals to their readers. It stands apart so that stats() can be published first.
  void deliver();

  // All but requests_submitted.
  EngineStats stats() const;
  // PreparedRequest::bytes() of the requests that have ended.
  std::uint64_t ended_bytes() const { return ended_bytes_; }
  void audit() const { scheduler_->audit(); }

 private:
  struct Model {
    const LoadedModel* loaded;
    ModelSpec spec;
    int requests = 0;
  };

  struct Active : Arrival {
    std::vector<std::unique_ptr<Choice>> choices;  // Each lives from its first token to its last.
    int unfinished = 0;
    int generated = 0;
    bool paused = false;
    std::vector<OutputToken> unsent;
    std::optional<Error> error;  // Ends it after the commit.
  };

  using Requests = std::map<RequestId, Active>;

  void start_scheduler();
  void recover(const Error& error);
  Next take_step();
  void heed_readers();
  ModelStepResult run(ModelStep& step);
  void sample(const ModelStep& step, std::span<float> logits, ModelStepResult& result);
  void offer_drafts(const Plan& plan);
  void end_finished();
  Requests::iterator end(Requests::iterator request, const RequestReport& report);

  Runtime& runtime_;
  TimeSource now_;
  std::unique_ptr<SnapshotStore> store_;  // Null when the cache mode takes no snapshots.
  std::optional<Scheduler> scheduler_;
  std::map<ModelId, Model> models_;
  Requests requests_;
  std::vector<std::pair<Active, Final>> ended_;  // Until they are delivered.
  RequestId next_id_ = 0;
  EngineStats counted_;  // What the scheduler does not count, or what an earlier one counted.
  std::uint64_t ended_bytes_ = 0;
};

}  // namespace tickwise
