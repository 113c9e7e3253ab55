#include "runtime/gpu_choice.h"

#include "fake_gpu/fake_gpu.h"
#include "runtime/sizes.h"
#include "support/errors.h"

namespace tickwise {
namespace {

class ChoosingGpus : public ::testing::Test {
 protected:
  static GpuChoice choose(std::string_view device) { return choose_gpus(device, linked_gpu_driver()); }

  static std::string ids(std::string_view device) {
    std::string ids;
    for (const GpuInfo& gpu : choose(device).gpus) ids += (ids.empty() ? "" : " ") + gpu.id;
    return ids;
  }

  test::FakeGpus gpus_;
};

TEST_F(ChoosingGpus, AutoTakesTheBestKindAndSaysWhy) {
  EXPECT_EQ(choose("auto").reason, "The CPU is used: no fake GPU is plugged in.");
  gpus_.add(64 * kGiB, GpuType::Software);
  EXPECT_EQ(ids("auto"), "");
  EXPECT_THAT(choose("auto").reason, ::testing::HasSubstr("software rasteriser, which only --device vulkan:0 selects"));
  gpus_.add(32 * kGiB, GpuType::Integrated);
  EXPECT_EQ(ids("auto"), "vulkan:1");
  EXPECT_THAT(choose("auto").reason, ::testing::HasSubstr("there is no discrete one"));
  gpus_.add(4 * kGiB);
  gpus_.add(8 * kGiB);
  EXPECT_EQ(ids("auto"), "vulkan:3 vulkan:2");
  gpus_.add(4 * kGiB, GpuType::Discrete, "cuda");
  EXPECT_EQ(choose("auto").reason, "Chose cuda:0 (Fake GPU 0): discrete GPUs of one kind come first.");
  EXPECT_FALSE(choose("auto").named);
}

TEST_F(ChoosingGpus, AFlagNamesKindsIndicesAndLists) {
  gpus_.add(kGiB, GpuType::Software);
  EXPECT_EQ(ids("vulkan"), "vulkan:0");
  gpus_.add(kGiB, GpuType::Integrated);
  gpus_.add(kGiB);
  gpus_.add(kGiB, GpuType::Discrete, "cuda");
  EXPECT_EQ(ids("vulkan"), "vulkan:2 vulkan:1");
  EXPECT_EQ(ids("vulkan:0"), "vulkan:0");
  EXPECT_EQ(ids("vulkan:1,2"), "vulkan:1 vulkan:2");
  EXPECT_EQ(ids("vulkan:1,cuda,vulkan"), "vulkan:1 cuda:0 vulkan:2");
  EXPECT_TRUE(choose("cuda").named);
}

TEST_F(ChoosingGpus, NeitherTheCpuNorAMisspellingStartsADriver) {
  gpus_.add();
  EXPECT_EQ(ids("cpu"), "");
  for (const char* device : {"", "gpu", "0", "Vulkan", "vulkan:", "vulkan:x", "vulkan:-1", "vulkan:0:0", "vulkan,", ",",
                             "vulkan,0", "cpu,vulkan", "auto,cuda", "cpu:0", "cuda:99999999999", "cuda:0,:1"}) {
    EXPECT_REFUSED(choose(device), "--device must be auto, cpu, vulkan, cuda") << device;
  }
  EXPECT_EQ(gpus_.surveys, 0);
}

TEST_F(ChoosingGpus, OneThatIsMissingIsRefusedWithTheCause) {
  EXPECT_REFUSED(choose("vulkan"), "--device vulkan: there is no such GPU: no fake GPU is plugged in");
  gpus_.add();
  EXPECT_REFUSED(choose("vulkan:0,1"),
                 "--device vulkan:1: there is no such GPU: this machine has vulkan:0 (Fake GPU 0)");
  gpus_.kinds = {"vulkan"};
  EXPECT_REFUSED(choose("cuda:0"), "this build has no support for cuda; build with GPU=cuda");
}

}  // namespace
}  // namespace tickwise
