#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "server/fields.h"
#include "tickwise/request.h"

// What the bodies of all kinds of request have in common.
namespace tickwise::server {

// A field that would change the answer and is not built. Its neutral values, as JSON, change nothing and pass.
struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> neutral;
};

[[noreturn]] void refuse_unsupported(const std::string& field, std::string_view what, std::string_view remedy = {});
void refuse_any_of(std::span<const Unsupported> unsupported, const Fields& fields);

Priority parse_priority(const Fields& body);

// Into a Request or a BatchRequest.
template <class AnyRequest>
void parse_common_fields(const Fields& body, AnyRequest& request) {
  request.model = body.string("model").value_or("");
  request.priority = parse_priority(body);
  if (const auto seconds = body.number("timeout")) request.timeout = std::chrono::duration<double>(*seconds);
  request.truncate = body.boolean("truncate").value_or(false);
  request.cache_salt = body.string("cache_salt").value_or("");
}

}  // namespace tickwise::server
