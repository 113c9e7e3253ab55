#include "client/figures.h"

#include <algorithm>
#include <cmath>

namespace tickwise::client {
namespace {

// Samples can lie close together by chance, and fewer than three say next to nothing of the noise.
constexpr double kLeastNoise = 0.05;
constexpr double kLeastNoiseOfFewRounds = 0.25;

auto same_as(const Figure& wanted) {
  return [&](const Figure& figure) { return figure.workload == wanted.workload && figure.name == wanted.name; };
}

}  // namespace

double quantile_of(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<std::ptrdiff_t>(place);
  std::ranges::nth_element(values, below);
  if (below + 1 == values.end()) return *below;
  return std::lerp(*below, *std::min_element(below + 1, values.end()), place - std::floor(place));
}

double median_of(std::vector<double> values) {
  return quantile_of(std::move(values), 0.5);
}

double Figure::median() const {
  return median_of(samples);
}

double Figure::spread() const {
  const auto [least, greatest] = std::ranges::minmax(samples);
  return median() > 0 ? (greatest - least) / median() : 0;
}

std::optional<double> Figure::share_of_limit() const {
  if (!limit) return std::nullopt;
  return higher_is_better ? median() / *limit : *limit / median();
}

void add_round(Figures& all, const Figures& round) {
  for (const Figure& figure : round) {
    const auto known = std::ranges::find_if(all, same_as(figure));
    if (known == all.end()) {
      all.push_back(figure);
    } else {
      known->samples.insert(known->samples.end(), figure.samples.begin(), figure.samples.end());
    }
  }
}

std::vector<Change> compare(const Figures& before, const Figures& after) {
  std::vector<Change> changes;
  for (const Figure& now : after) {
    const auto old = std::ranges::find_if(before, same_as(now));
    if (old == before.end()) continue;
    Change change{now.workload + " " + now.name, old->median(), now.median()};
    if (change.before != change.after) {
      change.loss = (now.higher_is_better ? change.before / change.after : change.after / change.before) - 1;
    }
    const bool few = std::min(old->samples.size(), now.samples.size()) < 3;
    change.noise = std::max((old->spread() + now.spread()) / 2, few ? kLeastNoiseOfFewRounds : kLeastNoise);
    changes.push_back(change);
  }
  return changes;
}

}  // namespace tickwise::client
