#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "client/figures.h"
#include "client/workloads.h"

namespace tickwise::client {

// Raise it when a field's meaning or a workload changes, so that old reports are not compared with new ones.
inline constexpr int kReportVersion = 1;

boost::json::object to_json(TokenRange range);

std::string report_json(const Load& load, const Figures& figures);
std::string report_table(const Load& load, const Figures& figures);
std::string changes_table(const std::vector<Change>& changes);

// Reads what report_json wrote. Every error names the file.
Figures read_report(const std::filesystem::path& path);

}  // namespace tickwise::client
