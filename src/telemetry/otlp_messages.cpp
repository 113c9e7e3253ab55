#include "telemetry/otlp_messages.h"

#include <fmt/format.h>

#include <cmath>
#include <protozero/pbf_writer.hpp>

#include "base/utf8.h"
#include "telemetry/histogram.h"

namespace tickwise::telemetry {
namespace {

using protozero::pbf_writer;

// Field numbers of opentelemetry-proto.
struct SpanField {
  enum : std::uint8_t {
    Trace = 1,
    Id = 2,
    Parent = 4,
    Name = 5,
    Kind = 6,
    Start = 7,
    End = 8,
    Attribute = 9,
    Status = 15
  };
};
struct ValueField {
  enum : std::uint8_t { String = 1, Int = 3, Double = 4, Array = 5 };
};
struct OtlpMetricField {
  enum : std::uint8_t { Name = 1, Description = 2, Unit = 3, Histogram = 9 };
};
struct PointField {
  enum : std::uint8_t { Start = 2, Time = 3, Count = 4, Sum = 5, Buckets = 6, Bounds = 7, Attribute = 9 };
};
// Of the messages that have one or two fields in use, named where they are written.
constexpr int kFirstField = 1;
constexpr int kSecondField = 2;
constexpr int kStatusCodeField = 3;

constexpr int kInternalKind = 1;
constexpr int kServerKind = 2;
constexpr int kErrorCode = 2;
constexpr int kCumulative = 2;

// Adds KeyValue messages to one field of a message.
class AttributeWriter {
 public:
  AttributeWriter(pbf_writer& parent, int field) : parent_(parent), field_(field) {}

  void text(std::string_view key, std::string_view text) {
    if (!text.empty()) add(key, [&](pbf_writer& value) { value.add_string(ValueField::String, repair_utf8(text)); });
  }
  void integer(std::string_view key, std::optional<int> number) {
    if (number) add(key, [&](pbf_writer& value) { value.add_int64(ValueField::Int, *number); });
  }
  void real(std::string_view key, std::optional<double> number) {
    if (number) add(key, [&](pbf_writer& value) { value.add_double(ValueField::Double, *number); });
  }
  void texts(std::string_view key, const std::vector<std::string>& texts) {
    if (texts.empty()) return;
    add(key, [&](pbf_writer& value) {
      pbf_writer array(value, ValueField::Array);
      for (const std::string& text : texts) pbf_writer(array, kFirstField).add_string(ValueField::String, text);
    });
  }

 private:
  template <class Fill>
  void add(std::string_view key, const Fill& fill) {
    pbf_writer pair(parent_, field_);
    pair.add_string(kFirstField, key.data(), key.size());
    pbf_writer value(pair, kSecondField);
    fill(value);
  }

  pbf_writer& parent_;
  int field_;
};

// Traces and metrics are wrapped alike: one resource with one scope. `fill` adds the scope's items, in its second
// field.
template <class Fill>
std::string export_request(const OtlpSettings& settings, const Fill& fill) {
  std::string bytes;
  {
    pbf_writer request(bytes);
    pbf_writer of_resource(request, kFirstField);
    {
      pbf_writer resource(of_resource, kFirstField);
      for (const auto& [key, value] : settings.resource) AttributeWriter(resource, kFirstField).text(key, value);
    }
    pbf_writer of_scope(of_resource, kSecondField);
    {
      pbf_writer scope(of_scope, kFirstField);
      scope.add_string(kFirstField, "tickwise");
      scope.add_string(kSecondField, TICKWISE_VERSION);
    }
    fill(of_scope);
  }
  return bytes;
}

std::string_view operation_of(RequestType type) {
  if (type == RequestType::Completion) return "text_completion";
  return type == RequestType::Embedding ? "embeddings" : name_of(type);
}

void add_common_attributes(AttributeWriter& attributes, RequestType type, std::string_view model, Status outcome) {
  attributes.text("gen_ai.operation.name", operation_of(type));
  attributes.text("gen_ai.provider.name", "tickwise");
  attributes.text("gen_ai.request.model", model);
  attributes.text("gen_ai.response.model", model);
  if (outcome != Status::Ok) attributes.text("error.type", status_name(outcome));
}

std::string big_endian(std::uint64_t bits) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(bits >> shift);
  return bytes;
}

struct SpanHead {
  std::uint64_t id;
  std::uint64_t parent;
  std::string name;
  int kind;
  PhaseClock::Extent extent;
};

void add_head(pbf_writer& span, const FinishedRequest& request, const SpanHead& head) {
  span.add_bytes(SpanField::Trace, big_endian(request.trace.high) + big_endian(request.trace.low));
  span.add_bytes(SpanField::Id, big_endian(head.id));
  if (head.parent != 0) span.add_bytes(SpanField::Parent, big_endian(head.parent));
  span.add_string(SpanField::Name, head.name);
  span.add_enum(SpanField::Kind, head.kind);
  span.add_fixed64(SpanField::Start, request.start_unix_nanoseconds + head.extent.first_entered * 1000);
  span.add_fixed64(SpanField::End, request.start_unix_nanoseconds + head.extent.last_left * 1000);
}

// Its span id is the request's key, which the response's id ends with.
void add_server_span(pbf_writer& scope, const FinishedRequest& request) {
  const Receipt& receipt = request.receipt;
  pbf_writer span(scope, kSecondField);
  const std::string name =
      fmt::format("{}{}{}", operation_of(receipt.type), receipt.model.empty() ? "" : " ", receipt.model);
  add_head(span, request,
           {request.key.bits, request.parent_span, name, kServerKind, {0, std::llround(receipt.e2e_ms * 1000)}});
  AttributeWriter attributes(span, SpanField::Attribute);
  add_common_attributes(attributes, receipt.type, receipt.model, *receipt.outcome);
  attributes.integer("gen_ai.request.max_tokens", request.settings.max_tokens);
  attributes.real("gen_ai.request.temperature", request.settings.temperature);
  attributes.real("gen_ai.request.top_p", request.settings.top_p);
  attributes.text("gen_ai.response.id", receipt.id);
  attributes.texts("gen_ai.response.finish_reasons", request.finish_reasons);
  attributes.integer("gen_ai.usage.input_tokens", receipt.input_tokens);
  attributes.integer("gen_ai.usage.cache_read.input_tokens", receipt.cached_tokens);
  attributes.integer("gen_ai.usage.output_tokens", receipt.output_tokens);
  attributes.text("tickwise.client_request_id", receipt.client_request_id);
  attributes.text("tickwise.verdict", receipt.verdict);
  if (receipt.outcome != Status::Ok) pbf_writer(span, SpanField::Status).add_enum(kStatusCodeField, kErrorCode);
}

void add_phase_spans(pbf_writer& scope, const FinishedRequest& request) {
  for (const Phase phase : request.extents.keys()) {
    if (!request.extents[phase]) continue;
    // The key is odd, so this is neither 0 nor the key.
    const std::uint64_t id = request.key.bits + 2 * (static_cast<std::uint64_t>(phase) + 1);
    pbf_writer span(scope, kSecondField);
    add_head(span, request,
             {id, request.key.bits, std::string(name_of(phase)), kInternalKind, *request.extents[phase]});
    AttributeWriter(span, SpanField::Attribute).real("tickwise.phase.seconds", request.receipt.phases_ms[phase] / 1000);
  }
}

struct Instrument {
  const char* name;
  const char* description;
  std::vector<double> bounds;  // The conventions' own.
};

const std::array<Instrument, 3>& instruments() {
  static const std::array<Instrument, 3> all{{
      {"gen_ai.server.request.duration",
       "From a request's first byte to its end.",
       {0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92}},
      {"gen_ai.server.time_to_first_token",
       "From a successful request's first byte to its first token.",
       {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}},
      {"gen_ai.server.time_per_output_token",
       "A successful request's mean time for each token after the first.",
       {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5}},
  }};
  return all;
}

}  // namespace

std::string encode_spans(const OtlpSettings& settings, std::span<const FinishedRequest> requests) {
  return export_request(settings, [&](pbf_writer& scope) {
    for (const FinishedRequest& request : requests) {
      add_server_span(scope, request);
      add_phase_spans(scope, request);
    }
  });
}

void GenAiMetrics::add(const Receipt& receipt) {
  const bool ok = receipt.outcome == Status::Ok;
  const std::array<std::optional<double>, 3> ms{receipt.e2e_ms, ok ? receipt.ttft_ms : std::nullopt,
                                                ok ? receipt.itl_avg_ms : std::nullopt};
  for (std::size_t index = 0; index < ms.size(); ++index) {
    if (!ms[index]) continue;
    const std::vector<double>& bounds = instruments()[index].bounds;
    Series& series = series_[index][{receipt.type, receipt.model, *receipt.outcome}];
    series.buckets.resize(bounds.size() + 1);
    ++series.buckets[bucket_of(bounds, *ms[index] / 1000)];
    ++series.count;
    series.sum += *ms[index] / 1000;
  }
}

std::string GenAiMetrics::encode(const OtlpSettings& settings, std::int64_t start, std::int64_t now) const {
  return export_request(settings, [&](pbf_writer& scope) {
    for (std::size_t index = 0; index < series_.size(); ++index) {
      if (series_[index].empty()) continue;
      const Instrument& instrument = instruments()[index];
      pbf_writer metric(scope, kSecondField);
      metric.add_string(OtlpMetricField::Name, instrument.name);
      metric.add_string(OtlpMetricField::Description, instrument.description);
      metric.add_string(OtlpMetricField::Unit, "s");
      pbf_writer histogram(metric, OtlpMetricField::Histogram);  // Data points, then the temporality.
      for (const auto& [key, series] : series_[index]) {
        pbf_writer point(histogram, kFirstField);
        point.add_fixed64(PointField::Start, start);
        point.add_fixed64(PointField::Time, now);
        point.add_fixed64(PointField::Count, series.count);
        point.add_double(PointField::Sum, series.sum);
        point.add_packed_fixed64(PointField::Buckets, series.buckets.begin(), series.buckets.end());
        point.add_packed_double(PointField::Bounds, instrument.bounds.begin(), instrument.bounds.end());
        AttributeWriter attributes(point, PointField::Attribute);
        add_common_attributes(attributes, key.type, key.model, key.outcome);
      }
      histogram.add_enum(kSecondField, kCumulative);
    }
  });
}

}  // namespace tickwise::telemetry
