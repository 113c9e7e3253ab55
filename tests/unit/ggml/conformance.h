#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "program/gpu.h"

// Runs a program on a device and on the reference back end, step by step, and compares every row.
namespace tickwise::test {

// TICKWISE_TEST_DEVICE, or else ggml's CPU device and the first Vulkan device.
std::vector<std::string> test_devices();
// Whether the device gets fewer cases and tokens, as Vulkan's does unless TICKWISE_TEST_DEVICE names it. Mesa's
// software device takes seconds to compile each kernel: there is one for each weight type and each count of rows up
// to 8.
bool runs_briefly(const std::string& id);
// Throws if the device is missing.
GpuInfo test_gpu(const std::string& id);

// For suites whose parameter is a device and a name.
using NameOnDevice = std::tuple<std::string, std::string>;
std::string name_on_device(const testing::TestParamInfo<NameOnDevice>& info);
std::string device_test_name(const testing::TestParamInfo<std::string>& info);

enum class Layout {
  Whole,          // All but the embeddings are on the device.
  FirstHalf,      // The later ops are on the host.
  TwoDevices,     // The later ops are on a second back end of the device.
  ExpertsOnHost,  // The device has a stretch between each two mixtures.
};

// The host's ops run on the reference back end. Pages and state slots start as NaN, so reading an unwritten one shows.
std::unique_ptr<Backend> make_on_device(const GpuInfo& gpu, const Program& program, const BackendOptions& options,
                                        Layout layout = Layout::Whole);

// Each is about twice the worst that was measured for a row's root mean square error, relative to the row's own.
inline constexpr double kFloatError = 0.01;      // F16 activations, keys and values.
inline constexpr double kBf16Error = 0.06;       // BF16 activations.
inline constexpr double kQuantizedError = 0.12;  // Activations, keys or values in 8 bits.
double error_bound(const Program& program, KvType kv_type);

// Does everything to a back end on the device and to the reference. It fails the test if ggml or the back end warns.
class Twins {
 public:
  Twins(const GpuInfo& gpu, const Program& program, const BackendOptions& options, Layout layout = Layout::Whole);
  ~Twins();

  Backend& device() { return *device_; }
  void run(const Batch& batch);
  void copy_page(PageId from, PageId to);
  // These go through the bytes of a snapshot.
  void move_page(PageId from, PageId to);
  void copy_state(StateSlot from, StateSlot to, int position);
  void move_state(StateSlot from, StateSlot to, int position);

  // Of all rows so far, or of the median where rounding can turn a router's choice. That error is recorded as a
  // property of the test.
  void expect_agreement(double bound) const;

 private:
  bool has_close_choices_;
  std::size_t width_;
  std::unique_ptr<Backend> reference_;
  std::unique_ptr<Backend> device_;
  std::vector<double> errors_;
};

// Window layers get rings under these, unless `max_context` is lowered to 0.
inline constexpr BackendOptions kServingOptions = {
    .pages = 24, .max_tokens = 48, .max_logit_rows = 24, .state_slots = 4, .max_tentative = 4, .max_context = 1024};

// A server's life in a few steps: a step without logits, rejected drafts, a fork from a shared prefix, and a sequence
// that comes back from a snapshot. Unless the device runs briefly, chunks follow beside decoding, up to position 150.
void expect_conformance(const GpuInfo& gpu, const Program& program, const BackendOptions& options,
                        Layout layout = Layout::Whole);
// Batches of whole inputs, with rows of each kind of pooling.
void expect_encoder_conformance(const GpuInfo& gpu, const Program& program, Layout layout = Layout::Whole);

// One sequence's place in the pages and slots, and the random tokens that it is fed.
struct Feed {
  std::vector<PageId> pages;
  StateSlot slot = 0;
  int vocabulary = 0;
  int position = 0;
  std::vector<Token> fed;

  // Valid until the next call. The position moves past all of the tokens.
  Segment next(int tokens, int logit_rows, int tentative = 0);
};

}  // namespace tickwise::test
