#pragma once

#include <vector>

#include "engine/recorder.h"
#include "engine/time_source.h"
#include "runtime/runtime.h"
#include "scheduler/plan.h"

namespace tickwise {

// Carries out a step's work on the draft model, and writes its most likely tokens into the step's Works as guesses.
// Guesses are ids below `vocabulary`. Returns the time of each batch.
std::vector<Timing> run_draft_model(ModelStep& step, const Network& draft, int vocabulary, const TimeSource& now,
                                    Recorder& recorder);

}  // namespace tickwise
