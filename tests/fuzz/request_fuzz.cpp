#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/utf8.h"
#include "server/anthropic/request.h"
#include "server/openai/chat_request.h"
#include "server/openai/completion_request.h"
#include "server/openai/responses_request.h"
#include "tickwise/error.h"

namespace tickwise::server {
namespace {

// Any body is either read or refused as the client's fault, in one line of valid UTF-8.
template <class Parse, class... Options>
void check(std::string_view body, const Parse& parse, Options... options) {
  try {
    parse(Fields(parse_body(body)), options...);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.status() != Status::InvalidArgument || !is_valid_utf8(message)) std::abort();
    if (message.find('\n') != std::string_view::npos) std::abort();
  }
}

}  // namespace
}  // namespace tickwise::server

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tickwise::server;
  const std::string_view body(reinterpret_cast<const char*>(data), size);
  const Media media = size % 2 == 0 ? Media::Refuse : Media::Placeholder;
  check(body, openai::parse_completion_request);
  check(body, openai::parse_chat_request, media);
  check(body, openai::parse_responses_request, media);
  check(body, anthropic::parse_messages_request, media);
  return 0;
}
