#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/utf8.h"
#include "server/openai/chat_request.h"
#include "server/openai/completion_request.h"
#include "tickwise/error.h"

// Any body is either read or refused as the client's fault, in one line of valid UTF-8.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tickwise;
  for (const auto parse : {server::openai::parse_chat_request, server::openai::parse_completion_request}) {
    try {
      parse(server::Fields(server::parse_body({reinterpret_cast<const char*>(data), size})));
    } catch (const Error& error) {
      const std::string_view message = error.what();
      if (error.status() != Status::InvalidArgument || !is_valid_utf8(message)) std::abort();
      if (message.find('\n') != std::string_view::npos) std::abort();
    }
  }
  return 0;
}
