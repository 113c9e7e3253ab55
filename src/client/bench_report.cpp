#include "client/bench_report.h"

#include <boost/json/serialize.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace tickwise::client {
namespace {

json::object figure_json(const Figure& figure) {
  json::object object{{"workload", figure.workload},
                      {"name", figure.name},
                      {"higher_is_better", figure.higher_is_better},
                      {"median", figure.median()},
                      {"spread", figure.spread()},
                      {"samples", json::array(figure.samples.begin(), figure.samples.end())}};
  if (const auto share = figure.share_of_limit()) object["share_of_limit"] = *share;
  return object;
}

Figure read_figure(const json::value& value) {
  Figure figure{.workload = value.at("workload").as_string().c_str(),
                .name = value.at("name").as_string().c_str(),
                .higher_is_better = value.at("higher_is_better").as_bool()};
  for (const json::value& sample : value.at("samples").as_array()) {
    if (figure.samples.emplace_back(sample.to_number<double>()) < 0) refuse("a sample is negative");
  }
  if (figure.samples.empty()) refuse("a figure has no samples");
  return figure;
}

std::string number(double value) {
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3);
}

std::string percent(double share) {
  return fmt::format("{:.0f}%", 100 * share);
}

}  // namespace

json::object to_json(TokenRange range) {
  return {{"least", range.least}, {"most", range.most}};
}

std::string report_json(const Load& load, const Figures& figures) {
  json::object report{{"format_version", kReportVersion}, {"model", load.target.model}};
  if (load.roofline) {
    report["machine"] = {{"bytes_per_second", load.roofline->bytes_per_second},
                         {"operations_per_second", load.roofline->operations_per_second}};
  }
  json::array list;
  for (const Figure& figure : figures) {
    list.push_back(figure_json(figure));
    if (figure.workload != "poisson") continue;
    const Traffic& traffic = load.poisson.traffic;
    report["poisson"] = {{"rate", traffic.rate},
                         {"requests", traffic.requests},
                         {"prefix_tokens", traffic.lengths.prefix},
                         {"prompt_tokens", to_json(traffic.lengths.prompt)},
                         {"answer_tokens", to_json(traffic.lengths.answer)},
                         {"seed", traffic.seed},
                         {"first_token_ms", load.poisson.first_token_ms},
                         {"token_ms", load.poisson.token_ms}};
  }
  report["figures"] = std::move(list);
  return json::serialize(report) + "\n";
}

std::string report_table(const Load& load, const Figures& figures) {
  constexpr std::string_view kRow = "{:<10}{:<24}{:>10}{:>9}{:>11}\n";
  std::string table = printable(load.target.model);
  if (load.roofline) {
    table += fmt::format(", on a machine that reads {:.1f} GB/s and computes {:.0f} GOP/s",
                         load.roofline->bytes_per_second / 1e9, load.roofline->operations_per_second / 1e9);
  }
  table += "\n\n" + fmt::format(kRow, "Workload", "Figure", "Median", "Spread", "Of limit");
  for (const Figure& figure : figures) {
    const std::optional<double> share = figure.share_of_limit();
    table += fmt::format(kRow, figure.workload, figure.name, number(figure.median()),
                         figure.samples.size() > 1 ? percent(figure.spread()) : "-", share ? percent(*share) : "-");
  }
  return table;
}

std::string changes_table(const std::vector<Change>& changes) {
  constexpr std::string_view kRow = "{:<34}{:>10}{:>10}{:>8}{}\n";
  std::string table = fmt::format(kRow, "Compared", "Before", "Now", "Noise", "");
  for (const Change& change : changes) {
    table += fmt::format(kRow, change.figure, number(change.before), number(change.after), percent(change.noise),
                         change.is_regression() ? "  regression" : "");
  }
  return table;
}

Figures read_report(const std::filesystem::path& path) {
  const json::object report = read_json_file(path);
  const json::value* version = report.if_contains("format_version");
  if (version == nullptr || *version != kReportVersion) {
    refuse("{}: this is not version {} of what `tickwise bench --json` prints", path.string(), kReportVersion);
  }
  try {
    Figures figures;
    for (const json::value& figure : report.at("figures").as_array()) figures.push_back(read_figure(figure));
    return figures;
  } catch (const std::exception&) {
    refuse("{}: each of \"figures\" needs a workload, a name, higher_is_better and samples of 0 or more",
           path.string());
  }
}

}  // namespace tickwise::client
