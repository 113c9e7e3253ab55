#pragma once

#include <gtest/gtest.h>

#include <map>
#include <sstream>
#include <string>

#include "base/json.h"

namespace tickwise {

// Each series of a scrape in the text format, by its name and labels as they are written.
inline std::map<std::string, double> parse_scrape(const std::string& text) {
  std::map<std::string, double> series;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    const std::size_t space = line.rfind(' ');
    EXPECT_TRUE(series.emplace(line.substr(0, space), std::stod(line.substr(space + 1))).second) << line;
  }
  return series;
}

inline double number_at(const json::value& document, std::string_view pointer) {
  return document.at_pointer(pointer).to_number<double>();
}

}  // namespace tickwise
