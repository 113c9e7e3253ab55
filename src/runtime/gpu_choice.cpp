#include "runtime/gpu_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <tuple>

#include "base/error.h"

namespace tickwise {
namespace {

// One item of --device's list.
struct WantedGpu {
  std::string kind;
  std::optional<unsigned> index;  // Without one, all of that kind.
};

std::optional<unsigned> parse_gpu_index(std::string_view text) {
  unsigned index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() ? std::optional(index) : std::nullopt;
}

std::vector<WantedGpu> parse_gpu_list(std::string_view device) {
  std::vector<WantedGpu> list;
  for (std::size_t start = 0; start <= device.size();) {
    const std::string_view item = device.substr(start, device.find(',', start) - start);
    start += item.size() + 1;
    const std::string_view kind = item.substr(0, item.find(':'));
    const auto index = parse_gpu_index(kind == item ? item : item.substr(kind.size() + 1));
    if ((kind == "vulkan" || kind == "cuda") && (kind == item || index)) {
      list.push_back({std::string(kind), index});
    } else if (kind == item && index && !list.empty() && list.back().index) {
      list.push_back({list.back().kind, index});
    } else {
      refuse("--device must be auto, cpu, vulkan, cuda, or a list of GPUs such as cuda:0,1, not {}", quote(device));
    }
  }
  return list;
}

std::string labels_of(const std::vector<GpuInfo>& gpus) {
  std::vector<std::string> labels(gpus.size());
  std::ranges::transform(gpus, labels.begin(), label_of);
  return fmt::format("{}", fmt::join(labels, ", "));
}

// The order does not depend on the free memory, so that a placement is the same from start to start.
void sort_best_first(std::vector<GpuInfo>& gpus) {
  std::ranges::stable_sort(gpus, [](const GpuInfo& a, const GpuInfo& b) {
    return std::tuple(a.type, a.kind() != "cuda", b.total_bytes) <
           std::tuple(b.type, b.kind() != "cuda", a.total_bytes);
  });
}

// Two drivers may list one card, so one kind is taken. A GPU in the host's memory would only slow a discrete one down,
// and two of them would count the same memory twice.
std::vector<GpuInfo> best_gpus(std::vector<GpuInfo> gpus) {
  sort_best_first(gpus);
  const GpuInfo best = gpus.front();
  if (best.type != GpuType::Discrete) return {best};
  std::erase_if(gpus, [&](const GpuInfo& gpu) { return gpu.type != best.type || gpu.kind() != best.kind(); });
  return gpus;
}

GpuChoice choose_unasked(const GpuSurvey& survey) {
  if (survey.gpus.empty()) return {.reason = fmt::format("The CPU is used: {}.", survey.why_none)};
  std::vector<GpuInfo> gpus = best_gpus(survey.gpus);
  if (gpus.front().type == GpuType::Software) {
    return {.reason = fmt::format("The CPU is used: {} is a software rasteriser, which only --device {} selects.",
                                  label_of(gpus.front()), gpus.front().id)};
  }
  const char* why = "discrete GPUs of one kind come first";
  if (gpus.front().type == GpuType::Integrated) why = "it is an integrated GPU, and there is no discrete one";
  if (survey.gpus.size() == 1) why = "it is the only GPU";
  std::string reason = fmt::format("Chose {}: {}.", labels_of(gpus), why);
  return {.gpus = std::move(gpus), .reason = std::move(reason)};
}

std::vector<GpuInfo> find_wanted(const WantedGpu& wanted, const GpuSurvey& survey) {
  const std::string name = wanted.index ? fmt::format("{}:{}", wanted.kind, *wanted.index) : wanted.kind;
  std::vector<GpuInfo> found = survey.gpus;
  std::erase_if(found, [&](const GpuInfo& gpu) { return gpu.id != name && gpu.kind() != name; });
  if (found.empty()) {
    fail(Status::Unavailable, "--device {}: there is no such GPU: {}", name,
         survey.gpus.empty() ? survey.why_none : "this machine has " + labels_of(survey.gpus));
  }
  sort_best_first(found);
  // Mesa lists its rasteriser beside any real GPU.
  if (found.front().type != GpuType::Software) {
    std::erase_if(found, [](const GpuInfo& gpu) { return gpu.type == GpuType::Software; });
  }
  return found;
}

}  // namespace

std::string label_of(const GpuInfo& gpu) {
  return fmt::format("{} ({})", gpu.id, gpu.name);
}

GpuChoice choose_gpus(std::string_view device, GpuDriver& driver) {
  if (device == "cpu") return {.named = true, .reason = "--device asks for the CPU."};
  if (device == "auto") return choose_unasked(driver.survey());
  const std::vector<WantedGpu> list = parse_gpu_list(device);
  for (const WantedGpu& wanted : list) {
    if (std::ranges::count(driver.kinds(), wanted.kind) == 0) {
      fail(Status::Unimplemented, "--device {0}: this build has no support for {0}; build with GPU={0}", wanted.kind);
    }
  }
  const GpuSurvey survey = driver.survey();
  GpuChoice choice{.named = true};
  for (const WantedGpu& wanted : list) {
    for (const GpuInfo& gpu : find_wanted(wanted, survey)) {
      if (std::ranges::count(choice.gpus, gpu.id, &GpuInfo::id) == 0) choice.gpus.push_back(gpu);
    }
  }
  choice.reason = fmt::format("--device asks for {}.", labels_of(choice.gpus));
  return choice;
}

}  // namespace tickwise
