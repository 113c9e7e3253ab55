#include "client/traffic.h"

#include <algorithm>
#include <random>

namespace tickwise::client {

std::vector<TimedRequest> requests_of(const Traffic& traffic) {
  std::mt19937_64 generator(std::uint64_t{traffic.seed} << 32 | static_cast<std::uint32_t>(traffic.requests));
  std::uniform_real_distribution<double> moment(0, traffic.requests / traffic.rate);
  // Given their number, Poisson arrivals are uniform over the period. So even a short run has the rate asked for.
  std::vector<TimedRequest> requests(traffic.requests);
  for (TimedRequest& request : requests) request.at = moment(generator);
  std::ranges::sort(requests, {}, &TimedRequest::at);
  const auto length = [&](TokenRange range) {
    return std::uniform_int_distribution(range.least, range.most)(generator);
  };
  for (TimedRequest& request : requests) {
    request.prefix_tokens = traffic.lengths.prefix;
    request.prompt_tokens = length(traffic.lengths.prompt);
    request.answer_tokens = length(traffic.lengths.answer);
  }
  return requests;
}

}  // namespace tickwise::client
