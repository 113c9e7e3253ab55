#include "cli/receipt_drawing.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/document.h"
#include "tickwise/receipt.h"

namespace tickwise::cli {
namespace {

constexpr int kLabelColumns = 13;

BarPart look_of(Phase phase) {
  switch (phase) {
    case Phase::Queue:
      return {0, "░", Ink::Yellow};
    case Phase::Prefill:
      return {0, "▒", Ink::Blue};
    case Phase::Decode:
      return {0, "█", Ink::Green};
    case Phase::Preempted:
      return {0, "×", Ink::Red};
    default:
      return {0, "·", Ink::Plain};
  }
}

BarPart part_of(const json::value& receipt, Phase phase) {
  BarPart part = look_of(phase);
  part.amount = amount_at(receipt, fmt::format("/phases_ms/{}", name_of(phase)));
  return part;
}

std::string wait_reasons(const json::value& receipt) {
  std::vector<std::string> reasons;
  for (const WaitReason reason : PerWaitReason<double>::keys()) {
    const double ms = amount_at(receipt, fmt::format("/queue_ms/{}", name_of(reason)));
    if (ms > 0) reasons.push_back(fmt::format("{} {}", name_of(reason), format_ms(ms)));
  }
  return fmt::format("{}", fmt::join(reasons, ", "));
}

std::string speed(const json::value& receipt, std::string_view pointer) {
  const std::optional<double> rate = number_at(receipt, pointer);
  return rate ? format_rate(rate) + " tokens/s" : "";
}

std::string remark_on(const json::value& receipt, Phase phase) {
  switch (phase) {
    case Phase::Queue:
      return wait_reasons(receipt);
    case Phase::Prefill:
      return speed(receipt, "/prefill_tokens_per_second");
    case Phase::Decode:
      return speed(receipt, "/decode_tokens_per_second");
    default:
      return "";
  }
}

void add_phases(const json::value& receipt, Lines& lines) {
  for (const Phase phase : PerPhase<double>::keys()) {
    const BarPart part = part_of(receipt, phase);
    if (part.amount <= 0) continue;
    const double percent = 100 * part.amount / amount_at(receipt, "/e2e_ms");
    lines.emplace_back()
        .add_cell(part.glyph, 2, part.ink)
        .add(fmt::format("{:<10}{:>9}{:>5.0f}%  ", name_of(phase), format_ms(part.amount), percent))
        .add(remark_on(receipt, phase), Ink::Dim);
  }
}

std::string cache_summary(const json::value& receipt) {
  const std::string_view source = text_at(receipt, "/cache/source");
  const std::string_view reason = text_at(receipt, "/cache/miss/reason");
  std::string hit = source == "none" ? "nothing reused" : fmt::format("reused from {}", source);
  if (reason.empty()) return hit;
  return fmt::format("{}; miss at token {}: {}", hit, amount_at(receipt, "/cache/miss/at_token"), reason);
}

void add_figures(const json::value& receipt, Lines& lines) {
  const auto count = [&](std::string_view pointer) { return amount_at(receipt, pointer); };
  const auto time = [&](std::string_view pointer) { return format_ms(number_at(receipt, pointer)); };
  const auto row = [&](std::string_view label, const std::string& text) {
    lines.emplace_back().add_cell(label, kLabelColumns, Ink::Dim).add(text);
  };
  row("Tokens", fmt::format("{} in ({} cached, {} computed), {} out", count("/input_tokens"), count("/cached_tokens"),
                            count("/prefill_tokens"), count("/output_tokens")));
  if (const std::string_view type = text_at(receipt, "/type"); type != "embedding" && type != "rerank") {
    row("Latency", fmt::format("first token {}, then {} a token (p99 {})", time("/ttft_ms"), time("/itl_avg_ms"),
                               time("/itl_p99_ms")));
  }
  row("Engine", fmt::format("back end {}, sync {}, overhead {}", time("/engine_ms/backend"), time("/engine_ms/sync"),
                            time("/engine_ms/overhead")));
  if (count("/shared_ms/others_prefill") + count("/shared_ms/others_decode") > 0) {
    row("Shared", fmt::format("an estimated {} to others' prompts, {} to their answers",
                              time("/shared_ms/others_prefill"), time("/shared_ms/others_decode")));
  }
  if (count("/paused_ms") > 0) row("Paused", time("/paused_ms") + " while the client did not read");
  row("Cache", cache_summary(receipt));
  if (count("/speculation/drafted") > 0) {
    row("Speculation",
        fmt::format("{} of {} drafted tokens accepted", count("/speculation/accepted"), count("/speculation/drafted")));
  }
  if (count("/preemptions") > 0) {
    row("Preemptions",
        fmt::format("{}, with {} tokens recomputed", count("/preemptions"), count("/recomputed_tokens")));
  }
}

}  // namespace

std::string_view status_of(const json::value& receipt) {
  const std::string_view outcome = text_at(receipt, "/outcome");
  return outcome.empty() ? text_at(receipt, "/state") : outcome;
}

Ink ink_of_status(std::string_view status) {
  if (status == "OK") return Ink::Plain;
  if (status == "running") return Ink::Green;
  return status == "pending" || status == "waiting" ? Ink::Yellow : Ink::Red;
}

Line phase_bar(const json::value& receipt, int columns) {
  std::vector<BarPart> parts;
  for (const Phase phase : PerPhase<double>::keys()) parts.push_back(part_of(receipt, phase));
  return stacked_bar(parts, columns);
}

Line phase_legend() {
  Line legend;
  for (const Phase phase : {Phase::Queue, Phase::Prefill, Phase::Decode, Phase::Preempted}) {
    legend.add(look_of(phase).glyph, look_of(phase).ink).add(fmt::format(" {}  ", name_of(phase)), Ink::Dim);
  }
  return legend.add("· the rest", Ink::Dim);
}

std::string draw_receipt(const json::value& receipt, const Surface& surface) {
  Lines lines(1);
  Line& title = lines.front().add(text_at(receipt, "/id"), Ink::Bold);
  for (const char* pointer : {"/model", "/caller", "/error_code"}) {
    if (const std::string_view text = text_at(receipt, pointer); !text.empty()) title.add("  ").add(text);
  }
  title.add("  ").add(status_of(receipt), ink_of_status(status_of(receipt)));
  title.add("  ").add(format_ms(number_at(receipt, "/e2e_ms")), Ink::Bold);
  lines.push_back(phase_bar(receipt, std::min(surface.columns, 80)));
  add_phases(receipt, lines);
  lines.emplace_back();
  add_figures(receipt, lines);
  lines.emplace_back().add_cell("Verdict", kLabelColumns, Ink::Dim).add(text_at(receipt, "/verdict"), Ink::Bold);
  return render(lines, surface);
}

}  // namespace tickwise::cli
