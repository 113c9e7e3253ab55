#include "telemetry/request_book.h"

#include <algorithm>

namespace tickwise::telemetry {
namespace {

bool may_see(std::optional<std::string_view> viewer, std::string_view caller) {
  return !viewer || *viewer == caller;
}

void add_usage(UsageTotals& usage, const Receipt& receipt, bool admitted) {
  ++usage.requests;
  usage.errors += receipt.outcome != Status::Ok ? 1 : 0;
  usage.input_tokens += admitted ? receipt.input_tokens : 0;
  usage.cached_tokens += receipt.cached_tokens;
  usage.output_tokens += receipt.output_tokens;
}

void add_times(TimeTotals& times, const Receipt& receipt) {
  const auto add_rate = [](TimeTotals::Rate& total, std::optional<double> applies, int tokens, double ms) {
    if (applies) total = {total.tokens + tokens, total.ms + ms};
  };
  const double prefill = receipt.phases_ms[Phase::Prefill];
  const double decode = receipt.phases_ms[Phase::Decode];
  times.prefill_ms += prefill;
  times.decode_ms += decode;
  times.backend_ms += receipt.engine_ms.backend;
  times.sync_ms += receipt.engine_ms.sync;
  times.overhead_ms += receipt.engine_ms.overhead;
  add_rate(times.prefill, receipt.prefill_tokens_per_second, receipt.prefill_tokens, prefill);
  add_rate(times.decode, receipt.decode_tokens_per_second, receipt.output_tokens - 1, decode);
  add_rate(times.e2e, receipt.e2e_tokens_per_second, receipt.output_tokens, receipt.e2e_ms);
}

}  // namespace

void RequestBook::open(const Timeline& timeline, RequestKey key) {
  const std::lock_guard lock(mutex_);
  running_.emplace(&timeline, Running{next_serial_++, key});
}

void RequestBook::close(const Timeline& timeline, const Receipt& receipt, bool admitted) {
  const std::lock_guard lock(mutex_);
  running_.erase(&timeline);
  const bool has_room = usage_.size() < kMaxCallers || usage_.contains(receipt.caller);
  add_usage(usage_[has_room ? receipt.caller : std::string(kOtherCallers)], receipt, admitted);
  add_times(times_, receipt);
  keep(receipt);
}

void RequestBook::forget(const Timeline& timeline) {
  const std::lock_guard lock(mutex_);
  running_.erase(&timeline);
}

// The caller with the most gives way, so that a flood of refusals does not push out everyone else's receipts.
void RequestBook::keep(const Receipt& receipt) {
  finished_[receipt.caller].push_back({next_serial_++, receipt});
  if (++finished_count_ <= capacity_) return;
  const auto largest = std::ranges::max_element(finished_, {}, [](const auto& entry) {
    return std::pair(entry.second.size(), ~entry.second.front().serial);  // Among equals, the oldest.
  });
  largest->second.pop_front();
  --finished_count_;
  if (largest->second.empty()) finished_.erase(largest);
}

std::vector<Receipt> RequestBook::list(std::optional<std::string_view> caller, std::size_t limit,
                                       std::optional<std::string_view> client_request_id) const {
  const auto is_asked_for = [&](std::string_view id) {
    return !client_request_id || (!id.empty() && id == *client_request_id);
  };
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<std::uint64_t, const Timeline*>> running;
  for (const auto& [timeline, entry] : running_) {
    if (may_see(caller, timeline->caller()) && is_asked_for(timeline->client_request_id())) {
      running.emplace_back(entry.serial, timeline);
    }
  }
  std::vector<const Finished*> finished;
  for (const auto& [name, entries] : finished_) {
    if (!may_see(caller, name)) continue;
    for (const Finished& entry : entries) {
      if (is_asked_for(entry.receipt.client_request_id)) finished.push_back(&entry);
    }
  }
  std::ranges::sort(running, std::greater());
  std::ranges::sort(finished, std::greater(), &Finished::serial);

  std::vector<Receipt> receipts;
  for (const auto& [serial, timeline] : running) {
    if (receipts.size() < limit) receipts.push_back(timeline->receipt());
  }
  for (const Finished* entry : finished) {
    if (receipts.size() < limit) receipts.push_back(entry->receipt);
  }
  return receipts;
}

std::optional<Receipt> RequestBook::find(std::optional<std::string_view> caller, std::string_view id) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [timeline, entry] : running_) {
    if (timeline->id() == id && may_see(caller, timeline->caller())) return timeline->receipt();
  }
  for (const auto& [name, entries] : finished_) {
    if (!may_see(caller, name)) continue;
    for (const Finished& entry : entries) {
      if (entry.receipt.id == id) return entry.receipt;
    }
  }
  return std::nullopt;
}

std::map<std::string, UsageTotals> RequestBook::usage(std::optional<std::string_view> caller) const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, UsageTotals> visible;
  for (const auto& entry : usage_) {
    if (may_see(caller, entry.first)) visible.insert(entry);
  }
  return visible;
}

TimeTotals RequestBook::times() const {
  const std::lock_guard lock(mutex_);
  return times_;
}

std::vector<RequestSlice> RequestBook::open_slices(Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  std::vector<RequestSlice> slices;
  for (const auto& [timeline, entry] : running_) {
    if (const auto open = timeline->open_stretch()) {
      slices.push_back({entry.key, open->start, now, open->phase, open->reason});
    }
  }
  return slices;
}

}  // namespace tickwise::telemetry
