#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <random>

#include "scene.h"
#include "wire.h"

namespace tickwise::telemetry {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

OtlpSettings settings_of(const std::map<std::string, std::string>& variables) {
  return read_otlp_settings([&](const char* name) {
    const auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : nullptr;
  });
}

// A collector on loopback. It says nothing until it is asked to answer.
class Collector {
 public:
  struct Post {
    std::string head;
    Wire body;
  };

  Collector() {
    setenv("no_proxy", "*", 1);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(socket_, generic, size) != 0 || listen(socket_, 16) != 0 || getsockname(socket_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  }
  ~Collector() { close(socket_); }

  Post answer(int status) const {
    const int connection = accept(socket_, nullptr, nullptr);
    const auto read_byte = [&](std::string& text) {
      char byte = 0;
      if (read(connection, &byte, 1) != 1) throw std::runtime_error("no whole request came");
      text += byte;
    };
    Post post;
    while (!post.head.ends_with("\r\n\r\n")) read_byte(post.head);
    const std::size_t length = std::stoul(post.head.substr(post.head.find("Content-Length:") + 15));
    while (post.body.bytes.size() < length) read_byte(post.body.bytes);
    const std::string reply = fmt::format("HTTP/1.1 {} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", status);
    send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
    close(connection);
    return post;
  }

  std::string url;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

TEST(Traceparent, IsReadAsW3cDefinesIt) {
  const std::string good(kTraceparent);
  const auto parent = parse_traceparent(" " + good + "\t");
  ASSERT_TRUE(parent);
  EXPECT_EQ(parent->trace.hex(), good.substr(3, 32));
  EXPECT_EQ(parent->span, 0xaa);
  EXPECT_TRUE(parent->sampled);
  EXPECT_FALSE(parse_traceparent(good.substr(0, 53) + "02")->sampled);
  EXPECT_TRUE(parse_traceparent("01" + good.substr(2) + "-more"));
  for (const std::string& bad :
       {good + "-more", "01" + good.substr(2) + "0", "ff" + good.substr(2), good.substr(1),
        "00-" + std::string(32, '0') + good.substr(35), good.substr(0, 36) + std::string(16, '0') + "-01"}) {
    EXPECT_FALSE(parse_traceparent(bad)) << bad;
  }
  for (std::size_t index = 0; index < good.size(); ++index) {
    for (const char wrong : {'A', 'g', '+', '\0'}) {
      EXPECT_FALSE(parse_traceparent(std::string(good).replace(index, 1, 1, wrong))) << index;
    }
  }
}

TEST(OtlpSettings, FollowTheStandardVariables) {
  const std::pair<std::string, std::string> endpoint{"OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1/base/"};
  EXPECT_FALSE(settings_of({}).traces);
  EXPECT_FALSE(settings_of({endpoint, {"OTEL_SDK_DISABLED", "TRUE"}}).metrics);
  EXPECT_FALSE(settings_of({endpoint, {"OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"}}).traces);
  EXPECT_FALSE(settings_of({endpoint, {"OTEL_TRACES_EXPORTER", "none"}}).traces);
  EXPECT_FALSE(settings_of({{"OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318"}}).traces);
  EXPECT_EQ(settings_of({{"OTEL_TRACES_EXPORTER", "otlp"}}).traces->url, "http://localhost:4318/v1/traces");

  const OtlpSettings settings = settings_of({endpoint,
                                             {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://127.0.0.1:2/own"},
                                             {"OTEL_EXPORTER_OTLP_HEADERS", "a=b%20c, d = e=f"},
                                             {"OTEL_EXPORTER_OTLP_METRICS_HEADERS", "a=b%0d%0ax"},
                                             {"OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "250"},
                                             {"OTEL_BSP_MAX_QUEUE_SIZE", "9"},
                                             {"OTEL_BSP_SCHEDULE_DELAY", "soon"},
                                             {"OTEL_RESOURCE_ATTRIBUTES", "service.name=x,zone=%31"},
                                             {"OTEL_SERVICE_NAME", "y"}});
  EXPECT_EQ(settings.traces->url, "http://127.0.0.1:1/base/v1/traces");
  EXPECT_EQ(settings.metrics->url, "http://127.0.0.1:2/own");
  EXPECT_THAT(settings.traces->headers, ElementsAre("a: b c", "d: e=f"));
  EXPECT_TRUE(settings.metrics->headers.empty());
  EXPECT_EQ(settings.traces->timeout.count(), 250);
  EXPECT_EQ(settings.max_batch, 9);
  EXPECT_EQ(settings.span_delay.count(), 5000);
  EXPECT_THAT(settings.resource,
              ElementsAre(Pair("service.version", ::testing::_), Pair("zone", "1"), Pair("service.name", "y")));

  const OtlpSettings quarter =
      settings_of({endpoint, {"OTEL_TRACES_SAMPLER", "parentbased_traceidratio"}, {"OTEL_TRACES_SAMPLER_ARG", "0.25"}});
  std::mt19937_64 random(3);
  int sampled = 0;
  for (int index = 0; index < 4000; ++index) sampled += quarter.samples({random(), random()}, {}) ? 1 : 0;
  EXPECT_NEAR(sampled, 1000, 100);
  EXPECT_TRUE(quarter.samples({1, ~0ULL}, TraceParent{.sampled = true}));
  EXPECT_FALSE(settings.samples({1, 1}, TraceParent{.sampled = false}));
  EXPECT_TRUE(settings.samples({1, ~0ULL}, {}));
}

TEST(OtlpExport, ARequestIsAServerSpanWithAChildForEachPhase) {
  const Collector collector;
  Scene scene({.otlp = settings_of({{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url + "/spans"},
                                    {"OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue"},
                                    {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"}})});
  scene.serve("", std::string(kTraceparent).replace(54, 1, "0"));
  const std::string id = scene.serve("", kTraceparent)->id();
  const Collector::Post refused = collector.answer(503);
  const Collector::Post post = collector.answer(200);
  EXPECT_EQ(post.body.bytes, refused.body.bytes);
  EXPECT_THAT(post.head, ::testing::AllOf(HasSubstr("POST /spans "), HasSubstr("x-team: blue\r\n"),
                                          HasSubstr("Content-Type: application/x-protobuf\r\n")));
  EXPECT_EQ(post.body[1][1].paired(1, "service.name")[1].bytes, "tickwise");

  const std::vector<Wire> spans = post.body[1][2].all(2);
  const Wire& server = spans.at(0);
  EXPECT_EQ(server[1].bytes, std::string("\x01\x23\x45\x67\x89\xab\xcd\xef\x00\x11\x22\x33\x44\x55\x66\x77", 16));
  EXPECT_EQ(server[4].bytes, std::string(7, '\0') + "\xaa");
  EXPECT_EQ(server[5].bytes, "chat m");
  EXPECT_EQ(server.varint(6), 2);
  EXPECT_EQ(server.fixed(8) - server.fixed(7), 200'000'000);
  EXPECT_EQ(server.paired(9, "gen_ai.response.id")[1].bytes, id);
  EXPECT_EQ(server.paired(9, "gen_ai.usage.input_tokens").varint(3), 100);
  EXPECT_EQ(server.paired(9, "gen_ai.response.finish_reasons")[5][1][1].bytes, "length");
  std::vector<std::string> names;
  std::uint64_t time = server.fixed(7);
  for (const Wire& child : std::vector(spans.begin() + 1, spans.end())) {
    EXPECT_EQ(child[4].bytes, server[2].bytes);
    EXPECT_EQ(child.fixed(7), std::exchange(time, child.fixed(8)));
    names.push_back(child[5].bytes);
  }
  EXPECT_EQ(time, server.fixed(8));
  EXPECT_THAT(names, ElementsAre("parse", "template", "tokenize", "queue", "cache", "prefill", "decode", "respond"));
}

TEST(OtlpExport, TheMetricsAreSentAtShutdown) {
  const Collector collector;
  auto posted = std::async(std::launch::async, [&] { return collector.answer(200); });
  {
    Scene scene({.otlp = settings_of({{"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", collector.url}})});
    scene.serve();
    scene.serve();
    scene.begin()->finish(Status::Unknown);
  }
  const std::vector<Wire> metrics = posted.get().body[1][2].all(2);
  ASSERT_EQ(metrics.size(), 3);
  std::map<std::string, double> sums;
  for (const Wire& metric : metrics) {
    EXPECT_EQ(metric[9][1].fixed(4), 2);
    EXPECT_EQ(metric[9][1][6].bytes.size(), metric[9][1][7].bytes.size() + 8);
    sums[metric[1].bytes] = std::round(metric[9][1].real(5) * 1000);
  }
  EXPECT_THAT(sums,
              ElementsAre(Pair("gen_ai.server.request.duration", 400), Pair("gen_ai.server.time_per_output_token", 60),
                          Pair("gen_ai.server.time_to_first_token", 200)));
  EXPECT_EQ(metrics[0][9].all(1).at(1).paired(9, "error.type")[1].bytes, "UNKNOWN");
}

// The timeout is a day, so this ends only if neither a request nor the shutdown waits for the collector.
TEST(OtlpExport, ASilentCollectorCostsOnlyDroppedSpans) {
  const Collector collector;
  Scene scene({.otlp = settings_of({{"OTEL_EXPORTER_OTLP_ENDPOINT", collector.url},
                                    {"OTEL_EXPORTER_OTLP_TIMEOUT", "86400000"},
                                    {"OTEL_BSP_MAX_QUEUE_SIZE", "4"}})});
  for (int index = 0; index < 100; ++index) scene.serve();
  // At most one batch is on its way, and one queue waits.
  EXPECT_THAT(scene.scrape(), Contains(Pair("tickwise_otlp_dropped_spans_total",
                                            ::testing::AllOf(::testing::Ge(92), ::testing::Le(96)))));
}

}  // namespace
}  // namespace tickwise::telemetry
