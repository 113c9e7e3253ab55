#include "ggml/conformance.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <random>

#include "backends/logit_checks.h"
#include "backends/reference/reference_backend.h"
#include "backends/split/split_backend.h"
#include "base/error.h"
#include "tickwise/log.h"

namespace tickwise::test {
namespace {

std::string identifier(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return std::isalnum(letter) == 0; }, '_');
  return text;
}

std::vector<int> op_devices_of(const Program& program, Layout layout) {
  const bool is_cut = layout == Layout::FirstHalf || layout == Layout::TwoDevices;
  std::map<int, int> state_devices;
  std::vector<int> devices;
  for (const Op& op : program.ops) {
    int device = 1;
    if (is_cut && 2 * devices.size() >= program.ops.size()) device = layout == Layout::FirstHalf ? kHost : 2;
    if (const std::optional<int> state = state_of(op)) device = state_devices.try_emplace(*state, device).first->second;
    const bool stays =
        std::holds_alternative<Embed>(op) || (layout == Layout::ExpertsOnHost && std::holds_alternative<Experts>(op));
    devices.push_back(stays ? kHost : device);
  }
  return devices;
}

// Rounding before a router can turn its choice, and that row and the later ones then differ by a whole expert.
bool has_close_choices(const Program& program) {
  bool is_rounded = false;
  for (const Op& op : program.ops) {
    const auto* mixture = std::get_if<Experts>(&op);
    if (is_rounded && mixture != nullptr && mixture->active < std::ssize(mixture->experts)) return true;
    is_rounded |= std::holds_alternative<Attention>(op);
  }
  return false;
}

}  // namespace

std::vector<std::string> test_devices() {
  if (const char* named = std::getenv("TICKWISE_TEST_DEVICE")) return {named};
  return {kGgmlCpuId, "vulkan:0"};
}

bool runs_briefly(const std::string& id) {
  return id != kGgmlCpuId && std::getenv("TICKWISE_TEST_DEVICE") == nullptr;
}

GpuInfo test_gpu(const std::string& id) {
  if (id == kGgmlCpuId) return {.id = id, .type = GpuType::Software};
  const GpuSurvey survey = linked_gpu_driver().survey();
  const auto found = std::ranges::find(survey.gpus, id, &GpuInfo::id);
  if (found == survey.gpus.end()) fail(Status::Unavailable, "there is no device {}: {}", id, survey.why_none);
  return *found;
}

std::string name_on_device(const testing::TestParamInfo<NameOnDevice>& info) {
  return identifier(std::get<0>(info.param) + "_" + std::get<1>(info.param));
}

std::string device_test_name(const testing::TestParamInfo<std::string>& info) {
  return identifier(info.param);
}

std::unique_ptr<Backend> make_on_device(const GpuInfo& gpu, const Program& program, const BackendOptions& options,
                                        Layout layout) {
  auto backend = make_split_backend(program, op_devices_of(program, layout), options, [&](int device, Part part) {
    return device == kHost ? make_reference_part(std::move(part), options)
                           : linked_gpu_driver().make_backend(gpu, std::move(part), options);
  });
  std::vector<std::byte> dirt(backend->page_bytes(), std::byte{0xFF});
  for (PageId page = 0; page < options.pages; ++page) backend->write_page(page, dirt);
  // Each position fills another part of the rings.
  for (int position = 500; position < 1000; position += 31) {
    dirt.assign(backend->state_bytes(position), std::byte{0xFF});
    for (StateSlot slot = 0; slot < options.state_slots; ++slot) backend->write_state(slot, position, dirt);
  }
  return backend;
}

double error_bound(const Program& program, KvType kv_type) {
  double bound = kv_type == KvType::F16 ? kFloatError : kQuantizedError;
  for (const Matrix* matrix : distinct_matrices(program)) {
    if (is_quantized(matrix->type)) return kQuantizedError;
    if (matrix->type == TensorType::BF16) bound = std::max(bound, kBf16Error);
  }
  return bound;
}

Twins::Twins(const GpuInfo& gpu, const Program& program, const BackendOptions& options, Layout layout)
    : has_close_choices_(has_close_choices(program)),
      width_(program.output_width()),
      reference_(make_reference_backend(program, options)),
      device_(make_on_device(gpu, program, options, layout)) {
  set_log_sink([](LogLevel /*level*/, std::string_view message) { ADD_FAILURE() << message; });
}

Twins::~Twins() {
  set_log_sink({});
}

void Twins::run(const Batch& batch) {
  const std::span<const float> expected = reference_->run(batch);
  const std::span<const float> actual = device_->run(batch);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t first = 0; first < expected.size(); first += width_)
    errors_.push_back(row_error(actual.subspan(first, width_), expected.subspan(first, width_)));
}

void Twins::copy_page(PageId from, PageId to) {
  for (Backend* backend : {reference_.get(), device_.get()}) backend->copy_page(from, to);
}

void Twins::move_page(PageId from, PageId to) {
  reference_->copy_page(from, to);
  std::vector<std::byte> bytes(device_->page_bytes());
  device_->read_page(from, bytes);
  device_->write_page(to, bytes);
}

void Twins::copy_state(StateSlot from, StateSlot to, int position) {
  if (device_->state_bytes(position) == 0) return;
  for (Backend* backend : {reference_.get(), device_.get()}) backend->copy_state(from, to, position);
}

void Twins::move_state(StateSlot from, StateSlot to, int position) {
  std::vector<std::byte> bytes(device_->state_bytes(position));
  if (bytes.empty()) return;
  reference_->copy_state(from, to, position);
  device_->read_state(from, position, bytes);
  device_->write_state(to, position, bytes);
}

void Twins::expect_agreement(double bound) const {
  ASSERT_FALSE(errors_.empty());
  for (std::size_t row = 0; row < errors_.size(); ++row) ASSERT_TRUE(std::isfinite(errors_[row])) << "row " << row;
  std::vector<double> sorted = errors_;
  std::ranges::sort(sorted);
  const std::size_t excused = has_close_choices_ ? sorted.size() / 2 : 0;
  const double worst = sorted[sorted.size() - 1 - excused];
  const int recorded = testing::UnitTest::GetInstance()->current_test_info()->result()->test_property_count();
  testing::Test::RecordProperty(fmt::format("error_{}", recorded), fmt::format("{:.2g} of {}", worst, bound));
  EXPECT_LT(worst, bound) << "row " << std::ranges::find(errors_, worst) - errors_.begin() << " of " << errors_.size()
                          << "; the median is " << sorted[sorted.size() / 2];
}

Segment Feed::next(int tokens, int logit_rows, int tentative) {
  // A position that is fed again, after a rejected draft, gets another token.
  std::mt19937 random(1000 * position + 10 * tokens + slot);
  fed.resize(tokens);
  for (Token& token : fed) token = static_cast<Token>(random() % vocabulary);
  position += tokens;
  return {fed, position - tokens, logit_rows, pages, slot, tentative};
}

void expect_conformance(const GpuInfo& gpu, const Program& program, const BackendOptions& options, Layout layout) {
  Twins twins(gpu, program, options, layout);
  const int vocabulary = program.vocabulary();
  Feed first{{7, 2, 19, 4, 11}, 2, vocabulary};
  Feed second{{23, 0, 9}, 0, vocabulary};
  Feed fork{{7, 13, 5}, 3, vocabulary};
  twins.run({first.next(31, 0)});
  twins.run({first.next(5, 5, 4), second.next(5, 4, 3)});

  // Two of the first draft's tokens are accepted, and none of the second's.
  first.position -= 2;
  second.position -= 3;
  fork.position = first.position;
  twins.copy_page(2, 13);
  twins.copy_state(first.slot, fork.slot, fork.position);
  twins.run({fork.next(3, 3, 2), second.next(3, 3, 3), first.next(4, 3)});

  // The second sequence keeps one token of its draft, and moves to another page and slot.
  second.position -= 2;
  twins.move_page(23, 1);
  twins.move_state(second.slot, 1, second.position);
  second.pages.front() = 1;
  second.slot = 1;
  twins.run({second.next(1, 1)});

  if (!runs_briefly(gpu.id)) {
    Feed fresh{{23}, 0, vocabulary};
    twins.run({first.next(48, 0)});
    twins.run({first.next(19, 19)});
    twins.run({second.next(37, 9), first.next(1, 1)});
    twins.run({fork.next(1, 1), second.next(1, 1), first.next(1, 1)});
    twins.run({second.next(2, 2), first.next(42, 5), fresh.next(2, 2), fork.next(1, 1)});
    twins.run({first.next(1, 1)});
  }
  twins.expect_agreement(error_bound(program, options.kv_type));
}

void expect_encoder_conformance(const GpuInfo& gpu, const Program& program, Layout layout) {
  Twins twins(gpu, program, {.max_tokens = 128, .max_logit_rows = 128}, layout);
  Feed feed{.vocabulary = program.vocabulary()};
  const std::span<const Token> tokens = feed.next(128, 0).tokens;
  Batch batch;
  std::size_t used = 0;
  for (const int length : {1, 3, runs_briefly(gpu.id) ? 9 : 99, 2, 3, 9}) {
    batch.push_back({.tokens = tokens.subspan(used, length), .logit_rows = length, .second_text = length / 2});
    used += length;
  }
  twins.run(batch);
  twins.run({batch[5]});
  batch[2].logit_rows = 1;
  batch[3].logit_rows = 1;
  batch[3].leading_rows = true;
  twins.run(batch);
  twins.expect_agreement(error_bound(program, KvType::F16));
}

}  // namespace tickwise::test
