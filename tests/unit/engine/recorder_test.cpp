#include "engine/recorder.h"

#include <gtest/gtest.h>

#include "engine/warm_up.h"
#include "harness.h"
#include "support/allocations.h"

namespace tickwise::test {
namespace {

TEST(Recorder, AllocatesNothingInAStep) {
  Runtime runtime(observed(tiny_options()));
  const LoadedModel model = runtime.load(0);
  telemetry::Telemetry& telemetry = *runtime.options().telemetry;
  Scheduler scheduler({});
  scheduler.add_model(0, WarmUp(model).spec());
  ActiveRequests requests;
  Recorder recorder(telemetry, real_time, requests);
  recorder.add_model(0, "tiny", scheduler);

  const auto request = std::make_shared<PreparedRequest>(
      PreparedRequest{.prompt = random_tokens(3, 0), .timeline = telemetry.begin({})});
  request->timeline->enter(Phase::Queue);
  scheduler.add({.prompt = request->prompt, .max_tokens = 3}, 0);
  ActiveRequest& active = requests[0] = {{.request = request}, &scheduler.report(0)};
  active.unsent.resize(1);

  int allocated = 0;
  for (; active.generated < 3; ++active.generated) {
    const Plan plan = scheduler.plan(0);
    const ModelStep& step = plan.steps.at(0);
    const Batch batch = {step.work.at(0).segment()};
    const StepResult result = {{.work = {{.tokens = {7}}}, .seconds = 0.01}};
    model.network.backend->run(batch);
    const int warm = allocations;
    model.network.backend->run(batch);
    const int of_a_batch = allocations - warm;

    allocated -= allocations + of_a_batch;
    recorder.begin();
    recorder.planned(plan);
    recorder.begin_model(step);
    recorder.pages_moved(step, {});
    recorder.run(*model.network.backend, batch);
    recorder.lap(telemetry::Stage::Model);
    recorder.sampled({});
    recorder.end_model(step, result[0], 0);
    recorder.committed(plan);
    recorder.end(scheduler, true);
    recorder.sending(active, active.generated == 2);
    allocated += allocations;
    scheduler.commit(plan, result);
  }
  EXPECT_EQ(allocated, 0);
  EXPECT_EQ(totals_of(telemetry).computed_tokens, 5);
  EXPECT_EQ(request->timeline->receipt().output_tokens, 3);
}

}  // namespace
}  // namespace tickwise::test
