#pragma once

#include "scheduler/scheduler.h"

namespace tickwise {

// Is shown what passes between an engine and its scheduler, on the engine's thread.
class StepWatcher {
 public:
  virtual ~StepWatcher() = default;

  virtual void model_added(const ModelSpec& spec) = 0;
  // Before every plan, also one that turns out to have no steps.
  virtual void planning(double now) = 0;
  // Before the commit.
  virtual void ran(const ModelStep& step, const ModelStepResult& result) = 0;
};

}  // namespace tickwise
