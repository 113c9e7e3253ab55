#include <fmt/core.h>

#include <array>

#include "server/anthropic/request.h"
#include "server/anthropic/writer.h"
#include "server/route.h"

namespace tickwise::server::anthropic {
namespace {

Reply messages(const Call& call) {
  ParsedRequest parsed = parse_messages_request(Fields(call.parse_request()), call.options.media);
  call.address(parsed.request, Task::Generate);
  auto writer = make_message_writer(parsed.request, parsed.stream);
  return call.generate(std::move(parsed.request), std::move(writer));
}

Reply count_tokens(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  const std::size_t count = call.tokenize(body, parse_chat(body, call.options.media), "messages").size();
  return json_response(fmt::format(R"({{"input_tokens":{}}})", count));
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/messages", Access::Metered, messages, Pace::Normal, RequestType::Chat},
    {"POST", "/v1/messages/count_tokens", Access::Metered, count_tokens},
});

}  // namespace

std::span<const Route> routes() {
  return kRoutes;
}

bool owns_path(std::string_view path) {
  return path == "/v1/messages" || path.starts_with("/v1/messages/");
}

}  // namespace tickwise::server::anthropic
