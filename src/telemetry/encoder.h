#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "telemetry/histogram.h"

namespace tickwise::telemetry {

enum class MetricKind { Counter, Gauge, Histogram };

struct Label {
  std::string_view name;
  std::string_view value;
};
using Labels = std::initializer_list<Label>;

// Writes one scrape: each family, followed by its series.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // A counter's name ends in "_total". `help` needs no escaping.
  virtual void family(std::string_view name, MetricKind kind, std::string_view help) = 0;
  virtual void value(Labels labels, double value) = 0;
  virtual void histogram(Labels labels, const HistogramSnapshot& histogram) = 0;
  virtual std::string finish() = 0;
};

std::unique_ptr<Encoder> make_text_encoder(bool open_metrics);
std::unique_ptr<Encoder> make_protobuf_encoder();

}  // namespace tickwise::telemetry
