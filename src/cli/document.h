#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/json.h"
#include "cli/flags.h"
#include "client/http_client.h"

// Fetches and reads a server's telemetry. A value that is missing, null or of another type reads as nothing, so a
// server of another version can still be watched. `pointer` is a JSON pointer, such as "/cache/miss/reason".
namespace tickwise::cli {

// The server of --url, or else the one that `tickwise serve` starts by default.
client::Endpoint watched_server(const Options& options);

// Refuses an answer that lacks the member `expected`, as that of another kind of server would.
json::value fetch_document(client::HttpClient& server, std::string_view path, std::string_view expected);

std::optional<double> number_at(const json::value& document, std::string_view pointer);
// 0 for nothing.
double amount_at(const json::value& document, std::string_view pointer);
std::string_view text_at(const json::value& document, std::string_view pointer);
std::span<const json::value> items_at(const json::value& document, std::string_view pointer);

}  // namespace tickwise::cli
