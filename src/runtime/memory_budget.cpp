#include "runtime/memory_budget.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/ids.h"
#include "base/memory.h"
#include "base/units.h"

namespace tickwise {
namespace {

constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;

// Contexts and pools in tokens, from the least that is worth loading to the most that is taken unasked.
constexpr int kLeastContext = 512;
constexpr int kUsefulContext = 4096;
constexpr std::int64_t kGenerousPool = 65536;
constexpr std::int64_t kGenerousContexts = 4;

std::uint64_t pages_for(std::int64_t tokens) {
  return divide_up<std::int64_t>(tokens, kPageTokens);
}

std::uint64_t minus(std::uint64_t from, std::uint64_t amount) {
  return from - std::min(from, amount);
}

// The pool for a context of up to `tokens`, unless the options fix one or the other.
std::uint64_t context_pages(const MemoryDemand& model, int tokens) {
  return pages_for(model.kv_tokens.value_or(model.max_context.value_or(std::min(model.own_context, tokens))));
}

std::uint64_t least_pages(const MemoryDemand& model) {
  return context_pages(model, kLeastContext);
}

std::uint64_t useful_pages(const MemoryDemand& model) {
  return context_pages(model, kUsefulContext);
}

std::uint64_t full_context_pages(const MemoryDemand& model) {
  return context_pages(model, model.own_context);
}

std::uint64_t generous_pages(const MemoryDemand& model) {
  if (model.kv_tokens) return pages_for(*model.kv_tokens);
  return std::max(pages_for(kGenerousPool), kGenerousContexts * full_context_pages(model));
}

int slots_of(const MemoryDemand& model) {
  return model.per_state_slot == 0 ? 0 : model.state_slots.value_or(1);
}

std::uint64_t bytes_with_pages(const MemoryDemand& model, std::uint64_t pages) {
  return bytes_with(model, {static_cast<int>(pages), slots_of(model)});
}

using PagesOf = std::uint64_t (*)(const MemoryDemand&);

std::uint64_t bytes_of_all(std::span<const MemoryDemand> models, PagesOf pages) {
  std::uint64_t bytes = 0;
  for (const MemoryDemand& model : models) bytes += bytes_with_pages(model, pages(model));
  return bytes;
}

// The pages that the first model gets when all pools grow from one size towards another on equal shares of `spare`.
// What one does not want goes to the rest.
std::uint64_t grow_first(std::span<const MemoryDemand> models, PagesOf from, PagesOf to, std::uint64_t spare) {
  if (models.front().per_page == 0) return 0;
  std::vector<std::uint64_t> wants;
  for (const MemoryDemand& model : models) wants.push_back((to(model) - from(model)) * model.per_page);
  const std::uint64_t own_want = wants.front();
  std::ranges::sort(wants);
  std::size_t left = wants.size();
  for (const std::uint64_t want : wants) {
    if (want >= own_want || want > spare / left) break;
    spare -= want;
    --left;
  }
  return from(models.front()) + std::min(own_want, spare / left) / models.front().per_page;
}

// Fixes the number of state slots of each model whose options leave it open.
void choose_state_slots(std::span<MemoryDemand> models, std::uint64_t free) {
  std::vector<MemoryDemand*> open;
  for (MemoryDemand& model : models) {
    if (model.per_state_slot > 0 && !model.state_slots) open.push_back(&model);
  }
  const auto spare_after = [&](PagesOf pages) { return minus(free, bytes_of_all(models, pages)); };
  const auto grow = [&](int most, std::uint64_t spare) {
    for (MemoryDemand* model : open) {
      const std::uint64_t affordable = slots_of(*model) + spare / open.size() / model->per_state_slot;
      model->state_slots = static_cast<int>(std::min<std::uint64_t>(most, affordable));
    }
  };
  grow(kFewStateSlots, spare_after(useful_pages));
  // From here on they compete with longer contexts, and then with the prefix cache.
  grow(kCrowdStateSlots, std::max(spare_after(useful_pages) / 2, spare_after(full_context_pages)));
  grow(kGenerousStateSlots, spare_after(full_context_pages) / 4);
}

}  // namespace

PoolSize least_pool(const MemoryDemand& model) {
  return {static_cast<int>(least_pages(model)), model.state_slots.value_or(1)};
}

PoolSize useful_pool(const MemoryDemand& model) {
  return {static_cast<int>(useful_pages(model)), model.state_slots.value_or(kFewStateSlots)};
}

std::uint64_t bytes_with(const MemoryDemand& model, PoolSize pool) {
  return model.weights + model.scratch + model.tokenizer + pool.pages * model.per_page +
         pool.state_slots * model.per_state_slot;
}

MemoryBudget::MemoryBudget(std::uint64_t total, int threads)
    : total_(total),
      for_process_((48 + threads) * kMiB),  // Code, libraries, stacks, and the buffers used while a model loads.
      for_requests_(std::clamp(total / 48, 16 * kMiB, 1024 * kMiB)) {}

MemoryBudget MemoryBudget::without_reserve(std::uint64_t total) {
  MemoryBudget budget(total, 0);
  budget.for_process_ = budget.for_requests_ = 0;
  return budget;
}

std::uint64_t MemoryBudget::free() const {
  return minus(total_, reserve() + for_snapshots_ + taken_);
}

std::uint64_t MemoryBudget::default_for_snapshots(std::span<const MemoryDemand> models) const {
  return std::min(4096 * kMiB, minus(free(), bytes_of_all(models, least_pages)) / 8);
}

bool MemoryBudget::has_room_for_states(MemoryDemand model) const {
  model.state_slots = kFewStateSlots;
  return reserve() + bytes_with_pages(model, useful_pages(model)) <= total_;
}

Allotment MemoryBudget::allot(const MemoryDemand& model, std::span<const MemoryDemand> others) const {
  std::vector<MemoryDemand> models = {model};
  for (const MemoryDemand& other : others) {
    if (!other.optional) models.push_back(other);
  }
  if (bytes_of_all(models, least_pages) > free()) {
    refuse_to_fit(model, bytes_of_all(std::span(models).subspan(1), least_pages));
  }
  for (const MemoryDemand& other : others) {
    const std::uint64_t needed = bytes_of_all(models, useful_pages) + bytes_with_pages(other, useful_pages(other));
    if (other.optional && needed <= free()) models.push_back(other);
  }

  choose_state_slots(models, free());

  // Contexts may take all there is. Room for more requests and for the prefix cache takes half of the rest.
  std::uint64_t pages = 0;
  if (const std::uint64_t full = bytes_of_all(models, full_context_pages); full <= free()) {
    pages = grow_first(models, full_context_pages, generous_pages, (free() - full) / 2);
  } else if (const std::uint64_t useful = bytes_of_all(models, useful_pages); useful <= free()) {
    pages = grow_first(models, useful_pages, full_context_pages, free() - useful);
  } else {
    pages = grow_first(models, least_pages, useful_pages, free() - bytes_of_all(models, least_pages));
  }
  std::uint64_t context = model.max_context.value_or(model.own_context);
  if (model.per_page > 0) context = std::min(context, pages * kPageTokens);
  return {static_cast<int>(pages), static_cast<int>(context), bytes_with_pages(models.front(), pages),
          slots_of(models.front())};
}

void MemoryBudget::refuse_to_fit(const MemoryDemand& model, std::uint64_t others) const {
  const std::uint64_t pages = least_pages(model);
  const std::pair<std::string, std::uint64_t> parts[] = {
      {"weights", model.weights},
      {fmt::format("KV cache for {} tokens", pages * kPageTokens), pages * model.per_page},
      {fmt::format("state slots ({})", slots_of(model)), slots_of(model) * model.per_state_slot},
      {"scratch", model.scratch},
      {"tokenizer", model.tokenizer},
      {"other models", taken_ + others},
      {"snapshots", for_snapshots_},
      {"reserve", reserve()},
  };
  std::string sum;
  std::uint64_t needed = 0;
  for (const auto& [name, bytes] : parts) {
    if (bytes == 0) continue;
    sum += fmt::format("{}{} {}", sum.empty() ? "" : " + ", name, format_size(bytes));
    needed += bytes;
  }
  fail(Status::ResourceExhausted, "model {} does not fit in the memory budget of {} (--memory): {} = {}",
       quote(model.name), format_size(total_), sum, format_size(needed));
}

}  // namespace tickwise
