#include "cli/document.h"

#include "base/error.h"

namespace tickwise::cli {
namespace {

const json::value& value_at(const json::value& document, std::string_view pointer) {
  static const json::value nothing;
  json::error_code error;
  const json::value* found = document.find_pointer(pointer, error);
  return found == nullptr ? nothing : *found;
}

}  // namespace

client::Endpoint watched_server(const Options& options) {
  const std::string local = fmt::format("http://{}:{}", ServerOptions().host, ServerOptions().port);
  return {.url = options.url.empty() ? local : options.url, .api_key = options.server.api_key, .timeout_seconds = 10};
}

json::value fetch_document(client::HttpClient& server, std::string_view path, std::string_view expected) {
  const std::string body = server.get(path);
  try {
    if (json::value document = parse_json(body); document.is_object() && document.get_object().contains(expected)) {
      return document;
    }
  } catch (const Error& error) {
    refuse("{}: the answer is not Tickwise's: {}", path, error.what());
  }
  refuse("{}: the answer is not Tickwise's: it has no {}", path, quote(expected));
}

std::optional<double> number_at(const json::value& document, std::string_view pointer) {
  const json::value& value = value_at(document, pointer);
  return value.is_number() ? std::optional(value.to_number<double>()) : std::nullopt;
}

double amount_at(const json::value& document, std::string_view pointer) {
  return number_at(document, pointer).value_or(0);
}

std::string_view text_at(const json::value& document, std::string_view pointer) {
  const json::string* text = value_at(document, pointer).if_string();
  return text == nullptr ? std::string_view() : std::string_view(*text);
}

std::span<const json::value> items_at(const json::value& document, std::string_view pointer) {
  const json::array* items = value_at(document, pointer).if_array();
  return items == nullptr ? std::span<const json::value>() : std::span(items->data(), items->size());
}

}  // namespace tickwise::cli
