#include <fmt/compile.h>
#include <fmt/format.h>

#include "telemetry/encoder.h"

namespace tickwise::telemetry {
namespace {

// Prometheus's text format 0.0.4, or OpenMetrics 1.0.
class TextEncoder final : public Encoder {
 public:
  explicit TextEncoder(bool open_metrics) : open_metrics_(open_metrics) {}

  void family(std::string_view name, MetricKind kind, std::string_view help) override {
    name_ = name;
    if (open_metrics_ && kind == MetricKind::Counter) name.remove_suffix(std::string_view("_total").size());
    const char* type = kind == MetricKind::Counter ? "counter" : kind == MetricKind::Gauge ? "gauge" : "histogram";
    fmt::format_to(out(), FMT_COMPILE("# HELP {} {}\n# TYPE {} {}\n"), name, help, name, type);
  }

  void value(Labels labels, double value) override {
    set_labels(labels);
    start_line("");
    fmt::format_to(out(), FMT_COMPILE(" {}\n"), value);
  }

  void histogram(Labels labels, const HistogramSnapshot& histogram) override {
    set_labels(labels);
    const std::string start = fmt::format("{}_bucket{{{}{}le=\"", name_, labels_, labels_.empty() ? "" : ",");
    std::uint64_t cumulative = 0;
    for (std::size_t bucket = 0; bucket < histogram.classic.size(); ++bucket) {
      cumulative += histogram.classic[bucket];
      text_.append(start);
      fmt::format_to(out(), FMT_COMPILE("{}\"}} {}"), histogram.buckets->bound_texts[bucket], cumulative);
      if (open_metrics_ && histogram.exemplars[bucket]) append_exemplar(*histogram.exemplars[bucket]);
      text_.push_back('\n');
    }
    start_line("_sum");
    fmt::format_to(out(), FMT_COMPILE(" {}\n"), histogram.sum);
    start_line("_count");
    fmt::format_to(out(), FMT_COMPILE(" {}\n"), histogram.count);
  }

  std::string finish() override {
    if (open_metrics_) text_.append(std::string_view("# EOF\n"));
    return fmt::to_string(text_);
  }

 private:
  fmt::appender out() { return fmt::appender(text_); }

  void set_labels(Labels labels) {
    labels_.clear();
    for (const auto& [name, value] : labels) {
      labels_.append(labels_.empty() ? "" : ",").append(name).append("=\"");
      for (const char letter : value) {
        if (letter == '\\' || letter == '"' || letter == '\n') labels_ += '\\';
        labels_ += letter == '\n' ? 'n' : letter;
      }
      labels_ += '"';
    }
  }

  void start_line(std::string_view suffix) {
    text_.append(name_);
    text_.append(suffix);
    if (!labels_.empty()) fmt::format_to(out(), FMT_COMPILE("{{{}}}"), labels_);
  }

  void append_exemplar(const Exemplar& exemplar) {
    fmt::format_to(out(), FMT_COMPILE(" # {{request_id=\"{}\""), exemplar.request.id());
    if (!exemplar.trace.empty()) fmt::format_to(out(), FMT_COMPILE(",trace_id=\"{}\""), exemplar.trace.hex());
    const std::int64_t ms = exemplar.unix_nanoseconds / 1'000'000;
    fmt::format_to(out(), FMT_COMPILE("}} {} {}.{:03}"), exemplar.value, ms / 1000, ms % 1000);
  }

  const bool open_metrics_;
  fmt::memory_buffer text_;
  std::string name_;
  std::string labels_;
};

}  // namespace

std::unique_ptr<Encoder> make_text_encoder(bool open_metrics) {
  return std::make_unique<TextEncoder>(open_metrics);
}

}  // namespace tickwise::telemetry
