#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace tickwise::test {

// Bounds on a row's root mean square error, relative to the row's own.
struct Tolerance {
  double every_row = 0;
  double median_row = std::numeric_limits<double>::infinity();
};

// Where both sides round a product's input to 8 bits, most rows round alike and agree to float precision.
// In the others a last bit has turned a rounding, and each later product makes more of the difference.
inline constexpr double kMedianOfRoundedRows = 1e-5;

inline double row_error(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double signal = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    error += std::pow(actual[at] - expected[at], 2);
    signal += std::pow(expected[at], 2);
  }
  return std::sqrt(error / signal);
}

inline void expect_close_rows(std::span<const float> actual, std::span<const float> expected, std::size_t vocabulary,
                              Tolerance tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  std::vector<double> errors;
  for (std::size_t row = 0; row < expected.size() / vocabulary; ++row) {
    errors.push_back(
        row_error(actual.subspan(row * vocabulary, vocabulary), expected.subspan(row * vocabulary, vocabulary)));
    ASSERT_LT(errors.back(), tolerance.every_row) << "position " << row;
  }
  std::ranges::sort(errors);
  EXPECT_LT(errors.at(errors.size() / 2), tolerance.median_row);
}

}  // namespace tickwise::test
