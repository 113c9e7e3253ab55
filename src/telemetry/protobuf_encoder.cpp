#include <limits>
#include <protozero/pbf_writer.hpp>

#include "telemetry/encoder.h"

namespace tickwise::telemetry {
namespace {

using protozero::pbf_writer;

// Field numbers of io.prometheus.client's metrics.proto.
struct FamilyField {
  enum : std::uint8_t { Name = 1, Help = 2, Type = 3, Metric = 4 };
};
struct MetricType {
  enum : std::uint8_t { Counter = 0, Gauge = 1, Histogram = 4 };
};
struct MetricField {
  enum : std::uint8_t { Label = 1, Gauge = 2, Counter = 3, Histogram = 7 };
};
struct HistogramField {
  enum : std::uint8_t {
    Count = 1,
    Sum = 2,
    Bucket = 3,
    Schema = 5,
    ZeroThreshold = 6,
    ZeroCount = 7,
    PositiveSpan = 12,
    PositiveDelta = 13,
  };
};
struct BucketField {
  enum : std::uint8_t { CumulativeCount = 1, UpperBound = 2, Exemplar = 3 };
};
struct ExemplarField {
  enum : std::uint8_t { Label = 1, Value = 2, Timestamp = 3 };
};
// Of LabelPair (name, value), BucketSpan (offset, length), Timestamp (seconds, nanos), Counter and Gauge (value).
constexpr int kFirst = 1;
constexpr int kSecond = 2;

void add_label(pbf_writer& parent, int field, const Label& label) {
  pbf_writer pair(parent, field);
  pair.add_string(kFirst, label.name.data(), label.name.size());
  pair.add_string(kSecond, label.value.data(), label.value.size());
}

void add_exemplar(pbf_writer& bucket, const Exemplar& exemplar) {
  constexpr std::int64_t kBillion = 1'000'000'000;
  pbf_writer message(bucket, BucketField::Exemplar);
  add_label(message, ExemplarField::Label, {"request_id", exemplar.request.id()});
  if (!exemplar.trace.empty()) add_label(message, ExemplarField::Label, {"trace_id", exemplar.trace.hex()});
  message.add_double(ExemplarField::Value, exemplar.value);
  pbf_writer timestamp(message, ExemplarField::Timestamp);
  timestamp.add_int64(kFirst, exemplar.unix_nanoseconds / kBillion);
  timestamp.add_int32(kSecond, static_cast<std::int32_t>(exemplar.unix_nanoseconds % kBillion));
}

void add_classic_buckets(pbf_writer& message, const HistogramSnapshot& histogram) {
  const std::vector<double>& bounds = histogram.buckets->bounds;
  std::uint64_t cumulative = 0;
  for (std::size_t index = 0; index < histogram.classic.size(); ++index) {
    pbf_writer bucket(message, HistogramField::Bucket);
    bucket.add_uint64(BucketField::CumulativeCount, cumulative += histogram.classic[index]);
    bucket.add_double(BucketField::UpperBound,
                      index < bounds.size() ? bounds[index] : std::numeric_limits<double>::infinity());
    if (histogram.exemplars[index]) add_exemplar(bucket, *histogram.exemplars[index]);
  }
}

// Runs of consecutive buckets, then each bucket's count less the one before it.
void add_native_buckets(pbf_writer& message, const HistogramSnapshot& histogram) {
  message.add_sint32(HistogramField::Schema, Buckets::kSchema);
  message.add_double(HistogramField::ZeroThreshold, histogram.buckets->zero_threshold);
  message.add_uint64(HistogramField::ZeroCount, histogram.zero_count);
  const auto& native = histogram.native;
  int previous_end = 0;
  for (std::size_t first = 0, end = 0; first < native.size(); first = end) {
    for (end = first + 1; end < native.size() && native[end].index == native[end - 1].index + 1;) ++end;
    pbf_writer span(message, HistogramField::PositiveSpan);
    span.add_sint32(kFirst, native[first].index - previous_end);
    span.add_uint32(kSecond, static_cast<std::uint32_t>(end - first));
    previous_end = native[end - 1].index + 1;
  }
  std::uint64_t previous_count = 0;
  for (const auto& bucket : native) {
    message.add_sint64(HistogramField::PositiveDelta, static_cast<std::int64_t>(bucket.count - previous_count));
    previous_count = bucket.count;
  }
}

// MetricFamily messages, each after its length.
class ProtobufEncoder final : public Encoder {
 public:
  void family(std::string_view name, MetricKind kind, std::string_view help) override {
    end_family();
    kind_ = kind;
    pbf_writer family(family_);
    family.add_string(FamilyField::Name, name.data(), name.size());
    family.add_string(FamilyField::Help, help.data(), help.size());
    family.add_enum(FamilyField::Type, kind == MetricKind::Counter ? MetricType::Counter
                                       : kind == MetricKind::Gauge ? MetricType::Gauge
                                                                   : MetricType::Histogram);
  }

  void value(Labels labels, double value) override {
    add_metric(labels, kind_ == MetricKind::Counter ? MetricField::Counter : MetricField::Gauge,
               [&](pbf_writer& message) { message.add_double(kFirst, value); });
  }

  void histogram(Labels labels, const HistogramSnapshot& histogram) override {
    add_metric(labels, MetricField::Histogram, [&](pbf_writer& message) {
      message.add_uint64(HistogramField::Count, histogram.count);
      message.add_double(HistogramField::Sum, histogram.sum);
      add_classic_buckets(message, histogram);
      add_native_buckets(message, histogram);
    });
  }

  std::string finish() override {
    end_family();
    return std::move(out_);
  }

 private:
  template <class Fill>
  void add_metric(Labels labels, int field, const Fill& fill) {
    has_series_ = true;
    pbf_writer family(family_);
    pbf_writer metric(family, FamilyField::Metric);
    for (const Label& label : labels) add_label(metric, MetricField::Label, label);
    pbf_writer message(metric, field);
    fill(message);
  }

  // Prometheus's own clients send no family without series.
  void end_family() {
    if (has_series_) {
      protozero::add_varint_to_buffer(&out_, family_.size());
      out_ += family_;
    }
    family_.clear();
    has_series_ = false;
  }

  std::string out_;
  std::string family_;
  MetricKind kind_ = MetricKind::Counter;
  bool has_series_ = false;
};

}  // namespace

std::unique_ptr<Encoder> make_protobuf_encoder() {
  return std::make_unique<ProtobufEncoder>();
}

}  // namespace tickwise::telemetry
