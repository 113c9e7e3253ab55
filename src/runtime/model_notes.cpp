#include "runtime/model_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace tickwise {
namespace {

std::optional<std::string_view> why_windows_keep_pages(const Program& program, const BackendOptions& limits,
                                                       int context) {
  const auto keeps_old_pages = [&](const KvState& state) {
    return state.window > 0 && state.window < context && ring_pages(state, limits) == 0;
  };
  if (std::ranges::none_of(program.states, keeps_old_pages)) return std::nullopt;
  if (std::ranges::all_of(program.states, &KvState::window)) return "no layer attends to the whole context";
  if (limits.max_context == 0) return "the memory budget has no room for their state slots (--memory)";
  return "at this context, freeing them would save less than half";
}

}  // namespace

std::vector<std::string> model_notes(const Model& model, const ModelOptions& options, const BackendOptions& limits,
                                     const Allotment& allotment) {
  std::vector<std::string> notes;
  if (model.program.is_encoder()) {
    notes.emplace_back("An encoder reads each input whole and has no KV cache, so no prefix is reused.");
  } else if (model.purpose.task == Task::Embed && model.purpose.pooling != Pooling::Last) {
    notes.push_back(fmt::format("No prefix is reused with the pooling '{}'.", name_of(model.purpose.pooling)));
  } else if (needs_state_slots(model.program, limits)) {
    notes.emplace_back("A prefix is reused only up to a point at which its state was kept, such as a message's end.");
  }
  if (model.purpose.task != Task::Generate && !options.draft.empty()) {
    notes.emplace_back("It generates nothing, so --draft is not used.");
  }
  if (const auto reason = why_windows_keep_pages(model.program, limits, allotment.context)) {
    notes.push_back(fmt::format("Its sliding-window layers keep their old pages: {}.", *reason));
  }
  if (allotment.state_slots == 0 && options.state_slots) {
    notes.emplace_back("It keeps no state outside its pages, so --state-slots is not used.");
  } else if (allotment.state_slots > 0 && allotment.state_slots < kCrowdStateSlots && !options.state_slots) {
    notes.push_back(fmt::format("The memory budget has room for {} of the {} state slots that 16 streams need.",
                                allotment.state_slots, kCrowdStateSlots));
  }
  return notes;
}

}  // namespace tickwise
