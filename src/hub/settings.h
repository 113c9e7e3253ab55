#pragma once

#include <string>

namespace tickwise::hub {

// How to reach the hub, from the environment variables that huggingface_hub reads.
struct Settings {
  std::string endpoint;  // Without a final slash.
  std::string token;
  std::string ca_file;
  std::string ca_folder;
  long stall_seconds = 30;  // A transfer that is silent for this long has failed.
};

Settings settings_from_environment();

bool is_offline();

}  // namespace tickwise::hub
