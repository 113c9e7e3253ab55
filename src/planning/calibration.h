#pragma once

#include "client/workloads.h"
#include "planning/question.h"
#include "planning/step_log.h"

namespace tickwise::planning {

// Puts a server in this process under the question's kind of load, and returns `machine` with the model and the costs
// that `log` saw. The load goes through HTTP, because the server's own threads take time from the steps.
Machine calibrate(Machine machine, const client::Load& server, StepLog& log, const Question& question);

}  // namespace tickwise::planning
