#include <gmock/gmock.h>

#include <boost/json/parse.hpp>

#include "base/json.h"
#include "client/http_client.h"
#include "fake_gpu/fake_gpu.h"
#include "server/server.h"
#include "support/errors.h"
#include "support/files.h"
#include "telemetry/telemetry.h"
#include "tickwise/engine.h"

namespace tickwise::test {
namespace {

TEST(DeviceLoss, EndsAStreamWithOneErrorAndTurnsHealthBad) {
  FakeGpus gpus;
  FakeGpu& gpu = gpus.add();
  gpu.cpu_kernels = true;
  const auto telemetry = std::make_shared<telemetry::Telemetry>();
  Server server({.port = 0}, telemetry);
  client::HttpClient client({.url = server.url()});
  const auto selected = [&] { return json::parse(client.get("/stats")).at("backend").at("selected"); };
  EXPECT_EQ(selected(), "unknown");
  EXPECT_EQ(gpus.surveys, 0);
  server.serve(
      std::make_shared<Engine>(EngineOptions{.models = {{.source = fixture("models/tiny-llama"), .kv_tokens = 8192}},
                                             .threads = 1,
                                             .memory = std::uint64_t{1} << 30,
                                             .telemetry = telemetry}));
  EXPECT_EQ(selected(), "vulkan");
  EXPECT_THAT(client.get("/health"), ::testing::HasSubstr("ok"));

  // It is too large for the buffers, so it cannot end before its first event is read.
  const std::string body = R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8000, "stream": true,
                               "ignore_eos": true, "logprobs": true, "top_logprobs": 20})";
  std::vector<json::value> errors;
  client.post_events("/v1/chat/completions", body, [&](std::string_view data) {
    gpu.lost = true;
    if (data.find(R"("error":{)") != std::string_view::npos) errors.push_back(json::parse(data));
    return true;
  });
  ASSERT_EQ(errors.size(), 1);
  EXPECT_EQ(errors[0].at("error").at("code"), kDeviceLost);
  EXPECT_EQ(json::parse(client.get("/stats")).at_pointer("/engine/outcomes/UNAVAILABLE"), 1);

  EXPECT_REFUSED(client.get("/health"), "the server needs a restart: vulkan:0");
  EXPECT_REFUSED(client.post_events("/v1/chat/completions", body, [](std::string_view) { return true; }), "vulkan:0");
}

}  // namespace
}  // namespace tickwise::test
