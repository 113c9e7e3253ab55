#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tickwise::client {

// One quantity that a workload measures.
struct Figure {
  std::string workload;
  std::string name;  // It ends in its unit, as in "prefill_tok_s".
  bool higher_is_better = true;
  std::vector<double> samples;  // One for each round. Not empty.
  std::optional<double> limit;  // The best that the machine's peak rates would allow.

  double median() const;
  // From the least sample to the greatest, as a share of the median.
  double spread() const;
  std::optional<double> share_of_limit() const;
};

using Figures = std::vector<Figure>;

// Appends one round's samples to the figures that `all` has, and adds the others.
void add_round(Figures& all, const Figures& round);

struct Change {
  std::string figure;  // The workload and the name.
  double before = 0;   // Medians.
  double after = 0;
  double loss = 0;  // 0.25 when one is 1.25 times the other, for the worse. Negative for a gain.
  double noise = 0;

  bool is_regression() const { return loss > noise; }
};

// Of the figures that both runs have.
std::vector<Change> compare(const Figures& before, const Figures& after);

// Between the two nearest values, where `share` of the way from the least to the greatest falls. 0 for no values.
double quantile_of(std::vector<double> values, double share);
double median_of(std::vector<double> values);

}  // namespace tickwise::client
