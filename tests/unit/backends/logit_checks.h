#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <span>

namespace tickwise::test {

// `tolerance` is of each row's root mean square error, relative to the row's own.
inline void expect_close_rows(std::span<const float> actual, std::span<const float> expected, std::size_t vocabulary,
                              double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t row = 0; row < expected.size() / vocabulary; ++row) {
    double error = 0;
    double signal = 0;
    for (std::size_t at = row * vocabulary; at < (row + 1) * vocabulary; ++at) {
      error += std::pow(actual[at] - expected[at], 2);
      signal += std::pow(expected[at], 2);
    }
    ASSERT_LT(std::sqrt(error / signal), tolerance) << "position " << row;
  }
}

}  // namespace tickwise::test
