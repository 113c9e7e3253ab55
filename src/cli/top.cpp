#include <unistd.h>

#include <chrono>
#include <thread>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/document.h"
#include "cli/full_screen.h"
#include "cli/output.h"
#include "cli/top_drawing.h"

namespace tickwise::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxRates = 500;

// Rates are taken on the server's clock, so a slow network does not bend them.
void look(client::HttpClient& server, Observation& seen) {
  json::value stats = fetch_document(server, "/stats", "uptime_seconds");
  seen.requests = fetch_document(server, "/requests?limit=100", "requests");
  const auto change = [&](std::string_view pointer) {
    return amount_at(stats, pointer) - amount_at(seen.stats, pointer);
  };
  const double seconds = change("/uptime_seconds");
  const auto extend = [&](std::vector<double>& rates, std::string_view counter) {
    // Counters only go back when the server has restarted.
    if (seen.stats.is_null() || seconds <= 0 || change(counter) < 0) return rates.clear();
    if (rates.size() == kMaxRates) rates.erase(rates.begin());
    rates.push_back(change(counter) / seconds);
  };
  extend(seen.generated_rates, "/engine/tokens/generated");
  extend(seen.prefill_rates, "/engine/tokens/prefill");
  seen.stats = std::move(stats);
  seen.trouble.clear();
}

[[noreturn]] void watch(client::HttpClient& server, Observation& seen) {
  FullScreen screen;
  const auto show = [&] { screen.show([seen](const Surface& surface) { return draw_top(seen, surface); }); };
  for (show();; std::this_thread::sleep_for(1s)) {
    try {
      look(server, seen);
    } catch (const Error& error) {
      // A server that is loading or away may come back. A wrong key or address stays wrong.
      if (error.status() == Status::Unauthenticated || error.status() == Status::InvalidArgument) throw;
      seen.trouble = error.what();
    }
    show();
  }
}

}  // namespace

int top(const Options& options) {
  const client::Endpoint endpoint = watched_server(options);
  client::HttpClient server(endpoint);
  Observation seen{.url = endpoint.url};
  if (::isatty(STDOUT_FILENO) != 0) watch(server, seen);

  look(server, seen);
  std::this_thread::sleep_for(500ms);  // A rate takes two looks.
  look(server, seen);
  const Surface surface{.columns = 110};
  print(render(draw_top(seen, surface), surface));
  return 0;
}

}  // namespace tickwise::cli
