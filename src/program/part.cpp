#include "program/part.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace tickwise {
namespace {

// An op reads before it writes, and writes a slot whole.
struct SlotUse {
  std::vector<Slot> reads;
  std::vector<Slot> writes;

  SlotUse& into(Slot output, bool accumulate) {
    if (accumulate) reads.push_back(output);
    writes.push_back(output);
    return *this;
  }
};

struct SlotUseOf {
  SlotUse operator()(const Embed& op) const { return {{}, {op.output}}; }
  SlotUse operator()(const Project& op) const {
    SlotUse use{{op.input}};
    for (const Project::Target& target : op.targets) use.into(target.output, target.accumulate);
    return use;
  }
  SlotUse operator()(const Normalize& op) const { return SlotUse{{op.input}}.into(op.output, op.accumulate); }
  SlotUse operator()(const RopeAndCache& op) const {
    if (!op.write) return {{op.query}, {op.query}};
    return {{op.query, op.write->key, op.write->value}, {op.query}};
  }
  SlotUse operator()(const Attention& op) const { return {{op.query}, {op.output}}; }
  SlotUse operator()(const Mlp& op) const {
    SlotUse use{{op.input}};
    if (const auto* columns = std::get_if<Columns>(&op.up)) use.reads.push_back(columns->slot);
    return use.into(op.output, op.accumulate);
  }
  SlotUse operator()(const Experts& op) const { return SlotUse{{op.input}}.into(op.output, op.accumulate); }
  SlotUse operator()(const KeepLogitRows& op) const { return {op.slots, op.slots}; }
  SlotUse operator()(const Logits& op) const { return {{op.input}}; }
  SlotUse operator()(const BidirectionalAttention& op) const { return {{op.query, op.key, op.value}, {op.output}}; }
  SlotUse operator()(const GatedDelta& op) const { return {{op.input, op.gate, op.strength, op.decay}, {op.output}}; }
  SlotUse operator()(const Deinterleave& op) const { return {{op.input}, {op.even, op.odd}}; }
  SlotUse operator()(const Gate& op) const { return SlotUse{{op.input, op.gate}}.into(op.output, op.accumulate); }
  SlotUse operator()(const Output& op) const { return {{op.input}}; }
};

// From the slots whose rows are needed after an op, to those that are needed before it.
void step_back(std::set<Slot>& needed, const SlotUse& use) {
  for (const Slot slot : use.writes) needed.erase(slot);
  needed.insert(use.reads.begin(), use.reads.end());
}

// For each op. KeepLogitRows uses only the slots that are read after it.
std::vector<SlotUse> slot_uses(const Program& program) {
  std::vector<SlotUse> uses(program.ops.size());
  std::set<Slot> needed;
  for (std::size_t index = uses.size(); index-- > 0;) {
    SlotUse& use = uses[index] = std::visit(SlotUseOf(), program.ops[index]);
    if (std::holds_alternative<KeepLogitRows>(program.ops[index])) {
      std::erase_if(use.reads, [&](Slot slot) { return !needed.contains(slot); });
      use.writes = use.reads;
    }
    step_back(needed, use);
  }
  return uses;
}

void check_op_devices(const Program& program, std::span<const int> op_devices) {
  if (op_devices.size() != program.ops.size()) fail(Status::Unknown, "a split must give each op one device");
  std::map<int, int> state_devices;
  for (std::size_t index = 0; index < op_devices.size(); ++index) {
    const int device = op_devices[index];
    if (std::holds_alternative<Embed>(program.ops[index]) && device != kHost) {
      fail(Status::Unknown, "a split must leave the embeddings on the host");
    }
    const std::optional<int> state = state_of(program.ops[index]);
    if (state && state_devices.try_emplace(*state, device).first->second != device) {
      fail(Status::Unknown, "a split must leave the ops of KV state {} on one device", *state);
    }
  }
}

}  // namespace

std::optional<int> state_of(const Op& op) {
  if (const auto* rotate = std::get_if<RopeAndCache>(&op)) return rotate->state;
  if (const auto* attend = std::get_if<Attention>(&op)) return attend->state;
  return std::nullopt;
}

std::vector<Stretch> stretches_of(const Program& program, std::span<const int> op_devices) {
  check_op_devices(program, op_devices);
  const std::vector<SlotUse> uses = slot_uses(program);
  const auto keeps_logit_rows = [](const Op& op) { return std::holds_alternative<KeepLogitRows>(op); };
  const auto keep = std::ranges::find_if(program.ops, keeps_logit_rows) - program.ops.begin();
  std::vector<Stretch> stretches;
  std::set<Slot> needed;
  for (int end = static_cast<int>(uses.size()); end > 0; end = stretches.back().first_op) {
    const std::set<Slot> needed_later = needed;
    std::set<Slot> imports;
    std::set<Slot> exports;
    int first = end;
    while (first > 0 && op_devices[first - 1] == op_devices[end - 1]) {
      const SlotUse& use = uses[--first];
      step_back(needed, use);
      step_back(imports, use);
      for (const Slot slot : use.writes) {
        if (needed_later.contains(slot)) exports.insert(slot);
      }
    }
    stretches.push_back({first, end, first > keep, {imports.begin(), imports.end()}, {exports.begin(), exports.end()}});
  }
  std::ranges::reverse(stretches);
  return stretches;
}

Part part_of(const Program& program, std::span<const int> op_devices, int device) {
  const std::vector<SlotUse> uses = slot_uses(program);
  Part part;
  Program& own = part.program;
  own.slot_widths.resize(program.slot_widths.size());
  std::map<int, int> own_states;
  const auto renumber = [&](int& state) {
    const auto [entry, is_new] = own_states.try_emplace(state, static_cast<int>(own.states.size()));
    if (is_new) own.states.push_back(program.states[state]);
    state = entry->second;
  };
  for (Stretch& stretch : stretches_of(program, op_devices)) {
    if (op_devices[stretch.first_op] != device) continue;
    const auto first = static_cast<int>(own.ops.size());
    for (int index = stretch.first_op; index < stretch.end_op; ++index) {
      Op& op = own.ops.emplace_back(program.ops[index]);
      if (auto* rotate = std::get_if<RopeAndCache>(&op)) renumber(rotate->state);
      if (auto* attend = std::get_if<Attention>(&op)) renumber(attend->state);
      if (auto* keep = std::get_if<KeepLogitRows>(&op)) keep->slots = uses[index].reads;
      for (const Slot slot : uses[index].reads) own.slot_widths[slot] = program.slot_widths[slot];
      for (const Slot slot : uses[index].writes) own.slot_widths[slot] = program.slot_widths[slot];
    }
    stretch.first_op = first;
    stretch.end_op = static_cast<int>(own.ops.size());
    part.stretches.push_back(std::move(stretch));
  }
  if (!own.states.empty()) own.ropes = program.ropes;
  return part;
}

}  // namespace tickwise
