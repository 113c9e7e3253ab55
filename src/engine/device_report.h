#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>

#include "telemetry/telemetry.h"
#include "tickwise/stats.h"

namespace tickwise {

// Tells the telemetry what the devices hold and what they can do. There, all GPUs are one device.
class DeviceReport {
 public:
  explicit DeviceReport(telemetry::Telemetry& telemetry) : telemetry_(telemetry) {}

  // Takes the plans of all loaded models.
  void set_memory(std::span<const DevicePlan> plans);
  // For a model whose plans set_memory has been given.
  void set_peaks(const ModelInfo& model);

 private:
  telemetry::Telemetry& telemetry_;
  std::mutex mutex_;
  std::set<std::string> gpus_;  // That have ever held a model, and so have a part in the counters.
};

}  // namespace tickwise
