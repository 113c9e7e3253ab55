#pragma once

#include <map>
#include <span>
#include <string_view>

#include "engine/active_request.h"
#include "engine/time_source.h"
#include "program/backend.h"
#include "telemetry/telemetry.h"

namespace tickwise {

// Tells the telemetry what the stepper does: a record of each step, and each request's timeline. It decides nothing.
// Only add_model allocates, and nothing locks.
//
// A step's time is cut into stages by one running mark, so the stages add up to the step. The order of calls is
//   begin, planned, for each model (begin_model, pages_moved, run and lap and sampled, end_model), committed, end.
class Recorder {
 public:
  Recorder(telemetry::Telemetry& telemetry, TimeSource now, ActiveRequests& requests);

  void add_model(ModelId id, std::string_view name, const Scheduler& scheduler);
  void remove_model(ModelId id);

  void begin();
  void planned(const Plan& plan);

  void begin_model(const ModelStep& step);
  void pages_moved(const ModelStep& step, const ModelStepResult& result);
  // Runs a batch of the model or of its draft model.
  std::span<float> run(Backend& backend, const Batch& batch);
  // Charges the time since the last mark to a stage.
  void lap(telemetry::Stage stage);
  // The same for a stretch in which threads did several things at once, in the proportions of `times`.
  void sampled(const DrawTimes& times);
  // `parallel_seconds` of the model's part were shared among threads.
  void end_model(const ModelStep& step, const ModelStepResult& result, double parallel_seconds);

  void committed(const Plan& plan);
  // After the requests that have ended are removed, and also after a step that threw or had nothing to do.
  void end(const Scheduler& scheduler, bool going_idle);

  // Just before its unsent tokens go to its reader.
  void sending(const ActiveRequest& request, bool is_last);

 private:
  struct Model {
    telemetry::StepRecord record;
    bool stepped = false;        // The record is of this step.
    std::int64_t evictions = 0;  // That have been recorded.
  };

  // Moves the mark, and returns by how many seconds.
  double advance();
  void add_gpu_run(const GpuReport& report);
  void add_ops(telemetry::Device device, const Profile& profile);
  void add_dispatch(telemetry::Device device, double seconds);
  void count_batch(const ModelStep& step, const ModelStepResult& result);
  void send_picture(const Model& model, const PageCache& pages);

  telemetry::Telemetry& telemetry_;
  TimeSource now_;
  ActiveRequests& requests_;
  std::map<ModelId, Model> models_;
  telemetry::StepRecord* record_ = nullptr;  // Of the model that is running, or that ran last.
  double mark_ = 0;
  double next_picture_ = 0;
};

}  // namespace tickwise
