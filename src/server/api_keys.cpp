#include "server/api_keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/files.h"

namespace tickwise::server {
namespace {

std::array<unsigned char, SHA256_DIGEST_LENGTH> digest_of(std::string_view secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), digest.data()) == nullptr) {
    fail(Status::Unknown, "SHA-256 is not available");
  }
  return digest;
}

// The prefixes keep a key's own cache apart from a group that happens to have its name.
Caller caller_named(const std::string& name, const std::string& group) {
  return {name, group.empty() ? "key:" + name : "group:" + group};
}

std::string as_text(const toml::node& node, std::string_view field) {
  const auto* text = node.as_string();
  if (text == nullptr || text->get().empty()) refuse("{} must be a string that is not empty", field);
  return text->get();
}

struct Entry {
  std::string secret;
  std::string name;
  std::string cache_group;
  ApiKey key;
};

void read_field(std::string_view field, const toml::node& node, Entry& entry) {
  if (field == "key") {
    entry.secret = as_text(node, field);
  } else if (field == "name") {
    entry.name = as_text(node, field);
  } else if (field == "cache_group") {
    entry.cache_group = as_text(node, field);
  } else if (field == "admin") {
    if (!node.is_boolean()) refuse("admin must be true or false");
    entry.key.admin = node.as_boolean()->get();
  } else if (field == "requests_per_minute") {
    const std::int64_t rate = node.is_integer() ? node.as_integer()->get() : 0;
    if (rate < 1 || rate > std::numeric_limits<int>::max()) refuse("requests_per_minute must be a positive integer");
    entry.key.rate_limit.emplace(static_cast<int>(rate));
  } else if (field == "models") {
    if (!node.is_array()) refuse("models must be a list of names");
    entry.key.models.emplace();
    for (const toml::node& model : *node.as_array()) entry.key.models->push_back(as_text(model, "each of models"));
  } else {
    refuse("unknown field {}; a key has key, name, admin, requests_per_minute, models and cache_group", quote(field));
  }
}

}  // namespace

int RateLimit::take(Clock::time_point now) {
  const double seconds_each = 60.0 / per_minute_;
  const double elapsed = std::chrono::duration<double>(now - last_.value_or(now)).count();
  last_ = now;
  allowance_ = std::min<double>(per_minute_, allowance_ + elapsed / seconds_each);
  if (allowance_ < 1) return std::max(1, static_cast<int>(std::ceil((1 - allowance_) * seconds_each)));
  allowance_ -= 1;
  return 0;
}

bool ApiKey::may_use(std::string_view model) const {
  return !models || std::ranges::find(*models, model) != models->end();
}

ApiKeys::ApiKeys(std::string_view admin_key, const std::filesystem::path& file) {
  if (!admin_key.empty()) add(admin_key, {.caller = caller_named("api-key", ""), .admin = true});
  if (!file.empty()) read_file(file);
}

ApiKey* ApiKeys::find(std::string_view secret) {
  const Digest digest = digest_of(secret);
  ApiKey* found = nullptr;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (CRYPTO_memcmp(digest.data(), digests_[i].data(), digest.size()) == 0) found = &keys_[i];
  }
  return found;
}

void ApiKeys::add(std::string_view secret, ApiKey key) {
  if (!std::ranges::all_of(secret, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    refuse("an API key must be printable ASCII without spaces");
  }
  if (const ApiKey* other = find(secret)) refuse("the key is the same as that of {}", quote(other->caller.name));
  for (const ApiKey& other : keys_) {
    if (other.caller.name == key.caller.name) refuse("the name {} is taken", quote(key.caller.name));
  }
  digests_.push_back(digest_of(secret));
  keys_.push_back(std::move(key));
}

void ApiKeys::read_file(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  std::size_t line = 1;
  try {
    const toml::table root = toml::parse(text);
    for (const auto& [field, node] : root) {
      line = node.source().begin.line;
      if (field != "keys") refuse("unknown field {}; the file holds only [[keys]] tables", quote(field.str()));
    }
    // A file without keys must not leave the server open.
    if (!root["keys"].is_array_of_tables()) refuse("expected at least one [[keys]] table");
    for (const toml::node& table : *root["keys"].as_array()) {
      Entry entry;
      for (const auto& [field, node] : *table.as_table()) {
        line = node.source().begin.line;
        read_field(field.str(), node, entry);
      }
      line = table.source().begin.line;
      if (entry.secret.empty() || entry.name.empty()) refuse("each [[keys]] table needs a key and a name");
      entry.key.caller = caller_named(entry.name, entry.cache_group);
      add(entry.secret, std::move(entry.key));
    }
  } catch (const toml::parse_error& error) {
    // The parser goes on to quote what it saw, which may be a key.
    const std::string_view cause = error.description();
    refuse("{}, line {}: {}", file.string(), error.source().begin.line,
           cause.substr(0, std::min(cause.find(", saw"), cause.find(": '"))));
  } catch (const Error& error) {
    refuse("{}, line {}: {}", file.string(), line, error.what());
  }
}

}  // namespace tickwise::server
