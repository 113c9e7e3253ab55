#include <ggml.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "ggml/conformance.h"
#include "support/errors.h"

namespace tickwise {
namespace {

// Drivers start once in a process, so these tests each run in a new one.
class DriverDeathTest : public testing::Test {
 protected:
  DriverDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST(Driver, DescribesTheDeviceUnderTest) {
  for (const std::string& id : test::test_devices()) {
    if (id == kGgmlCpuId) continue;
    const GpuInfo gpu = test::test_gpu(id);
    EXPECT_THAT(linked_gpu_driver().kinds(), testing::Contains(gpu.kind()));
    EXPECT_EQ(gpu.type == GpuType::Software, gpu.name.starts_with("llvmpipe")) << gpu.name;
    EXPECT_GT(gpu.free_bytes, 0);
    EXPECT_LE(gpu.free_bytes, gpu.total_bytes);
    // The least that Vulkan allows.
    EXPECT_GE(gpu.largest_buffer, 128 << 20);
    EXPECT_LE(gpu.largest_buffer, gpu.total_bytes);
    EXPECT_EQ(linked_gpu_driver().survey().why_none, "");
  }
  EXPECT_REFUSED(linked_gpu_driver().footprint({.id = "vulkan:99"}, {}, {}), "there is no device 'vulkan:99'");
}

TEST_F(DriverDeathTest, NamesTheDriverThatIsMissing) {
  const auto survey_without_drivers = [] {
    for (const char* name : {"VK_ICD_FILENAMES", "VK_DRIVER_FILES"}) setenv(name, "/dev/null", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const GpuSurvey survey = linked_gpu_driver().survey();
    std::fputs(survey.why_none.c_str(), stderr);
    std::_Exit(static_cast<int>(survey.gpus.size()));
  };
  EXPECT_EXIT(survey_without_drivers(), testing::ExitedWithCode(0),
              "^(no Vulkan driver works|CUDA finds no device).*driver");
}

// In the way of ggml's CUDA back end, which logs the fault and aborts without it.
TEST_F(DriverDeathTest, TheLastLineOfAnAbortNamesTheCause) {
  const auto fault = [] {
    test::test_gpu(test::test_devices().back());
    ggml_log_callback log = nullptr;
    void* user = nullptr;
    ggml_log_get(&log, &user);
    log(GGML_LOG_LEVEL_ERROR, "CUDA error: an illegal memory access was encountered\n", user);
    log(GGML_LOG_LEVEL_ERROR, "  current device: 0\n", user);
    ggml_abort("ggml-cuda.cu", 7, "CUDA error");
  };
  EXPECT_DEATH(fault(),
               "ggml ends the process: CUDA error: an illegal memory access[^\n]*ggml-cuda.cu:7: CUDA error\n$");
}

}  // namespace
}  // namespace tickwise
