#include "hub/settings.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>
#include <initializer_list>

#include "base/error.h"
#include "base/files.h"
#include "hub/hub.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

fs::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const std::string home = variable({"HOME"});
  if (home.empty()) refuse("HOME is not set; set HF_HOME to a folder for downloaded models");
  return home + path.substr(1);
}

fs::path hub_home() {
  if (const std::string home = variable({"HF_HOME"}); !home.empty()) return expand_home(home);
  const std::string cache = variable({"XDG_CACHE_HOME"});
  return expand_home(cache.empty() ? "~/.cache" : cache) / "huggingface";
}

std::string read_token() {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    const std::string named = variable({"HF_TOKEN_PATH"});
    const fs::path file = named.empty() ? hub_home() / "token" : expand_home(named);
    std::error_code ignored;
    if (fs::is_regular_file(file, ignored)) token = read_text_file(file);
  }
  boost::algorithm::trim(token);
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    refuse("the Hugging Face token holds a space or a character that no token has; check HF_TOKEN or the token file");
  }
  return token;
}

}  // namespace

fs::path hub_cache_folder() {
  const std::string named = variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return named.empty() ? hub_home() / "hub" : expand_home(named);
}

namespace hub {

Settings settings_from_environment() {
  Settings settings;
  settings.endpoint = variable({"HF_ENDPOINT"});
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT: {} must start with https:// or http://", quote(settings.endpoint));
  }
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.token = read_token();
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = variable({"SSL_CERT_DIR"});
  const long seconds = std::strtol(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  if (seconds > 0) settings.stall_seconds = std::min(seconds, 24L * 3600);
  return settings;
}

bool is_offline() {
  const std::string value = boost::algorithm::to_upper_copy(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

}  // namespace hub
}  // namespace tickwise
