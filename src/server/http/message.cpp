#include "server/http/message.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <ctime>

namespace tickwise::http {
namespace {

std::string date_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  gmtime_r(&now, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%a, %d %b %Y %H:%M:%S GMT", &parts)};
}

}  // namespace

std::optional<std::string_view> RequestHead::header(std::string_view name) const {
  for (const Header& header : headers) {
    if (header.name == name) return header.value;
  }
  return std::nullopt;
}

std::optional<std::string> RequestHead::parameter(std::string_view name) const {
  for (std::string_view rest = query; !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('&'));
    const std::string_view key = pair.substr(0, pair.find('='));
    if (key == name) return percent_decode(pair.substr(std::min(key.size() + 1, pair.size())));
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
  }
  return std::nullopt;
}

void Body::append(std::string_view bytes) {
  bytes_ += bytes;
  *total_ += bytes.size();
}

std::string format_head(int status, const Headers& headers) {
  const std::string_view reason = boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(status));
  std::string text = fmt::format("HTTP/1.1 {} {}\r\nDate: {}\r\n", status, reason, date_now());
  for (const Header& header : headers) text += fmt::format("{}: {}\r\n", header.name, header.value);
  return text + "\r\n";
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* at = text.data() + i;
    unsigned byte = 0;
    const bool escape = *at == '%' && i + 2 < text.size() && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += escape ? static_cast<char>(byte) : *at;
    if (escape) i += 2;
  }
  return decoded;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace tickwise::http
