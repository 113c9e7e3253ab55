#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "planning/machine.h"
#include "scheduler/step_watcher.h"

namespace tickwise::planning {

// What the steps that were timed can and cannot vouch for.
struct Evidence {
  int steps = 0;
  double seconds = 0;       // Of their batches.
  int deepest_context = 0;  // Tokens.
  // Between the slowest and the quickest quarter of the time, as a share of what the fitted costs give.
  double speed_spread = 0;
};

// Times the real steps of an engine with one model, and fits costs to them. Any thread may call any method.
class StepLog final : public StepWatcher {
 public:
  void model_added(const ModelSpec& spec) override;
  void planning(double now) override;
  void ran(const ModelStep& step, const ModelStepResult& result) override;

  // The steps so far paid for first uses. From now on they only prime a simulated scheduler, as they did the real one.
  void end_warm_up();

  ModelSpec model() const;
  double batch_seconds() const;
  // All but those off the engine's thread.
  Costs costs() const;
  Evidence evidence() const;

 private:
  struct Mean {
    double sum = 0;
    double count = 0;

    void add(double seconds, double units = 1) {
      sum += seconds;
      count += units;
    }
    double value_or(double otherwise) const { return count > 0 ? sum / count : otherwise; }
  };

  struct Samples {
    std::vector<Timing> batches;
    std::vector<Timing> draft_batches;
    std::array<Mean, 3> page_ops;
    std::array<Mean, 3> state_ops;
    Mean bookkeeping;
    double batch_seconds = 0;
    int deepest_context = 0;
  };

  // It lasts until the next plan, which follows at once.
  struct OpenStep {
    double explained_until = 0;  // Its start, plus its batches and page ops.
    int sequences = 0;
  };

  mutable std::mutex mutex_;
  ModelSpec model_;
  ShapeReader shapes_;
  Samples samples_;
  double planned_at_ = 0;
  std::optional<OpenStep> open_;
};

}  // namespace tickwise::planning
