#include "server/dashboard/dashboard.h"

#include <algorithm>

#include "server/embedded_files.h"

namespace tickwise::server {
namespace {

// Nothing inline and nothing from elsewhere. With Trusted Types, a string cannot become markup even by mistake.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view file_name(std::string_view path) {
  constexpr std::string_view kFolder = "/dashboard/";
  if (path == "/") return "index.html";
  // The page's links are relative, so it works only at /.
  return path.starts_with(kFolder) && !path.ends_with(".html") ? path.substr(kFolder.size()) : "";
}

const char* content_type(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

std::optional<http::Response> dashboard_file(const http::RequestHead& head) {
  if (head.method != "GET" && head.method != "HEAD") return std::nullopt;
  const std::span<const EmbeddedFile> files = dashboard_files();
  const auto file = std::ranges::find(files, file_name(head.path), &EmbeddedFile::name);
  if (file == files.end()) return std::nullopt;
  return http::Response{.headers = {{"Content-Type", content_type(file->name)},
                                    {"Content-Security-Policy", kPolicy},
                                    {"Referrer-Policy", "no-referrer"},
                                    {"Cache-Control", "no-cache"}},
                        .body = std::string(file->content)};
}

}  // namespace tickwise::server
