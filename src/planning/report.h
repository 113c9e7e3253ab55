#pragma once

#include <string>
#include <vector>

#include "planning/capacity.h"
#include "planning/step_log.h"

namespace tickwise::planning {

struct Report {
  std::string model;
  std::string machine;  // A few words on what computed.
  Question question;
  Evidence evidence;
  Capacity capacity;
  std::vector<std::string> notes;  // A sentence for each thing that the prediction leaves out.
};

std::string as_json(const Report& report);
std::string as_text(const Report& report);

}  // namespace tickwise::planning
