#include "planning/report.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>

#include "base/json.h"
#include "base/utf8.h"
#include "client/bench_report.h"

namespace tickwise::planning {
namespace {

constexpr int kPlanFormatVersion = 1;

struct LimitWords {
  std::string_view name;
  std::string_view phrase;
};

LimitWords words_for(Limit limit) {
  constexpr std::array<LimitWords, 4> kWords = {{{"first_token", "the first token"},
                                                 {"token_gap", "the gap between tokens"},
                                                 {"queue", "the queue (--max-queue)"},
                                                 {"throughput", "throughput"}}};
  return kWords.at(static_cast<std::size_t>(limit));
}

// Of all its machines together.
double per_second(const Prediction& prediction, double amount) {
  const double seconds = prediction.outcome.seconds;
  return seconds > 0 ? static_cast<double>(prediction.machines) * amount / seconds : 0;
}

double busy_share(const Outcome& outcome) {
  return outcome.seconds > 0 ? outcome.busy_seconds / outcome.seconds : 0;
}

json::object spread_json(const Spread& spread) {
  return {
      {"mean", 1000 * spread.mean}, {"p50", 1000 * spread.p50}, {"p95", 1000 * spread.p95}, {"p99", 1000 * spread.p99}};
}

json::object latencies_json(const Outcome& outcome) {
  return {{"first_token_ms", spread_json(outcome.first_token)},
          {"token_gap_ms", spread_json(outcome.token_gap)},
          {"whole_answer_ms", spread_json(outcome.whole_answer)}};
}

json::value prediction_json(const std::optional<Prediction>& prediction) {
  if (!prediction) return nullptr;
  const Outcome& outcome = prediction->outcome;
  json::object object{{"machines", prediction->machines},
                      {"rate_per_machine", prediction->rate},
                      {"missed", prediction->missed ? json::value(words_for(*prediction->missed).name) : json::value()},
                      {"requests_per_second", per_second(*prediction, outcome.answered)},
                      {"output_tokens_per_second", per_second(*prediction, outcome.output_tokens)},
                      {"busy_share", busy_share(outcome)},
                      {"refused", outcome.refused},
                      {"preemptions", outcome.preemptions},
                      {"cached_tokens", outcome.cached_tokens}};
  for (const auto& [name, value] : latencies_json(outcome)) object[name] = value;
  json::array steps;
  for (const auto& [kind, totals] : outcome.steps) {
    steps.push_back(json::object{{"has_prompt", kind.has_prompt},
                                 {"most_tokens", kind.most_tokens},
                                 {"steps", totals.steps},
                                 {"tokens", totals.tokens},
                                 {"seconds", totals.seconds}});
  }
  object["steps"] = std::move(steps);
  return object;
}

json::object question_json(const Question& question) {
  return {{"rate", question.rate},
          {"prefix_tokens", question.lengths.prefix},
          {"prompt_tokens", client::to_json(question.lengths.prompt)},
          {"answer_tokens", client::to_json(question.lengths.answer)},
          {"p95_first_token_ms", question.p95_first_token_ms},
          {"p95_token_gap_ms", question.p95_token_gap_ms},
          {"acceptance", question.acceptance},
          {"requests", simulated_requests(question)},
          {"seed", question.seed}};
}

// About three digits, which is more than a prediction has.
std::string rounded(double value) {
  return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string range_text(client::TokenRange range) {
  return range.least == range.most ? fmt::to_string(range.least) : fmt::format("{} to {}", range.least, range.most);
}

std::string heading(const Report& report) {
  const auto line = [](std::string_view label, const std::string& text) {
    return fmt::format("{:<13}{}\n", label, printable(text));
  };
  const Question& question = report.question;
  const client::Lengths& lengths = question.lengths;
  const std::string prefix = lengths.prefix > 0 ? fmt::format(" after {} shared", lengths.prefix) : "";
  std::string text =
      line("Model", fmt::format("{}, on {}", report.model, report.machine)) +
      line("Traffic", fmt::format("{} requests a second: {} tokens in{}, {} out", question.rate,
                                  range_text(lengths.prompt), prefix, range_text(lengths.answer))) +
      line("Targets", fmt::format("p95 of {} ms to the first token, and of {} ms between tokens",
                                  question.p95_first_token_ms, question.p95_token_gap_ms)) +
      line("Measured", fmt::format("{} steps in {:.1f} s, during which the speed moved by {:.0f}%",
                                   report.evidence.steps, report.evidence.seconds, 100 * report.evidence.speed_spread));
  for (const std::string& note : report.notes) text += line("Note", note);
  return text;
}

std::string why_none(const Report& report) {
  const Capacity& capacity = report.capacity;
  const Outcome& alone = capacity.alone.outcome;
  if (!capacity.alone.missed) {
    return fmt::format("No number of machines would do: requests that meet at all miss the target for {}.\n",
                       words_for(capacity.limit).phrase);
  }
  return fmt::format(
      "No number of machines would do: even a request that has a machine to itself misses the target for {}.\n"
      "Its p95 is {} ms to the first token, and {} ms between tokens. Try a smaller or quantised model, more threads,\n"
      "or a faster machine.\n",
      words_for(capacity.limit).phrase, rounded(1000 * alone.first_token.p95), rounded(1000 * alone.token_gap.p95));
}

std::string verdict(const Report& report) {
  const Capacity& capacity = report.capacity;
  if (!capacity.fewest) return why_none(report);
  const std::int64_t machines = capacity.fewest->machines;
  return fmt::format(
      "{} machine{} like this one.\nOne carries up to {} requests a second, limited by {}, and {} with no targets.\n",
      machines, machines == 1 ? "" : "s", rounded(capacity.most->rate), words_for(capacity.limit).phrase,
      rounded(capacity.saturation_rate));
}

std::string table(const Capacity& capacity) {
  std::map<std::int64_t, const Prediction*> rows;
  for (const std::optional<Prediction>* row : {&capacity.one_fewer, &capacity.fewest, &capacity.asked}) {
    if (*row) rows[(*row)->machines] = &**row;
  }
  if (rows.empty()) return "";
  constexpr std::string_view kLine = "{:>8}  {:>10}  {:>8}  {:>4}  {:>22}  {:>19}  {}\n";
  const auto percentiles = [](const Spread& spread) {
    return fmt::format("{} / {} / {}", rounded(1000 * spread.p50), rounded(1000 * spread.p95),
                       rounded(1000 * spread.p99));
  };
  std::string text = fmt::format("\n{:>60}{:>21}\n", "First token, ms", "Token gap, ms");
  text +=
      fmt::format(kLine, "Machines", "Requests/s", "Tokens/s", "Busy", "p50 / p95 / p99", "p50 / p95 / p99", "Targets");
  for (const auto& [machines, row] : rows) {
    const Outcome& outcome = row->outcome;
    text +=
        fmt::format(kLine, machines, rounded(per_second(*row, outcome.answered)),
                    rounded(per_second(*row, outcome.output_tokens)), fmt::format("{:.0f}%", 100 * busy_share(outcome)),
                    percentiles(outcome.first_token), percentiles(outcome.token_gap),
                    row->missed ? fmt::format("missed: {}", words_for(*row->missed).phrase) : "met");
  }
  return text;
}

}  // namespace

std::string as_json(const Report& report) {
  const Capacity& capacity = report.capacity;
  const Evidence& evidence = report.evidence;
  const json::object object{{"format_version", kPlanFormatVersion},
                            {"model", report.model},
                            {"question", question_json(report.question)},
                            {"machines", capacity.fewest ? json::value(capacity.fewest->machines) : json::value()},
                            {"limit", words_for(capacity.limit).name},
                            {"saturation_rate", capacity.saturation_rate},
                            {"fewest", prediction_json(capacity.fewest)},
                            {"one_fewer", prediction_json(capacity.one_fewer)},
                            {"asked", prediction_json(capacity.asked)},
                            {"most", prediction_json(capacity.most)},
                            {"alone", latencies_json(capacity.alone.outcome)},
                            {"measured", json::object{{"steps", evidence.steps},
                                                      {"seconds", evidence.seconds},
                                                      {"deepest_context", evidence.deepest_context},
                                                      {"speed_spread", evidence.speed_spread}}},
                            {"notes", json::array(report.notes.begin(), report.notes.end())}};
  return json::serialize(object) + "\n";
}

std::string as_text(const Report& report) {
  return heading(report) + "\n" + verdict(report) + table(report.capacity);
}

}  // namespace tickwise::planning
