#include "server/common_fields.h"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "base/error.h"

namespace tickwise::server {

void refuse_unsupported(const std::string& field, std::string_view what, std::string_view remedy) {
  throw Error(Status::InvalidArgument,
              fmt::format("{}: {} is not supported{}{}", field, what, remedy.empty() ? "" : "; ", remedy), field,
              "unsupported_parameter");
}

void refuse_any_of(std::span<const Unsupported> unsupported, const Fields& fields) {
  for (const auto& [name, neutral] : unsupported) {
    const json::value* value = fields.find(name);
    if (value == nullptr) continue;
    const std::string text = value->is_double() ? fmt::format("{}", value->get_double()) : json::serialize(*value);
    if (std::ranges::find(neutral, text) != neutral.end()) continue;
    refuse_unsupported(fields.path_of(name),
                       neutral[0].empty() ? "this field" : fmt::format("a value other than {}", neutral[0]));
  }
}

Priority parse_priority(const Fields& body) {
  const std::string_view name = body.keyword("priority", {"high", "normal", "low"}).value_or("normal");
  return name == "high" ? Priority::High : name == "low" ? Priority::Low : Priority::Normal;
}

}  // namespace tickwise::server
