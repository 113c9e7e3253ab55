#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "tickwise/request.h"

namespace tickwise::server {

// A token bucket that holds one minute's requests.
class RateLimit {
 public:
  explicit RateLimit(int per_minute) : per_minute_(per_minute), allowance_(per_minute) {}

  int per_minute() const { return per_minute_; }

  // Returns 0 and counts the request, or the whole seconds after which there will be room for it.
  int take(Clock::time_point now);

 private:
  int per_minute_;
  double allowance_;
  std::optional<Clock::time_point> last_;
};

struct ApiKey {
  Caller caller;
  bool admin = false;
  std::optional<std::vector<std::string>> models;  // Unset allows all.
  std::optional<RateLimit> rate_limit;             // Only the I/O thread touches it.

  bool may_use(std::string_view model) const;
};

// The keys that the server accepts. It keeps their hashes only, and no error repeats a key.
class ApiKeys {
 public:
  // Either may be empty. `admin_key` is the one from the command line.
  ApiKeys(std::string_view admin_key, const std::filesystem::path& file);

  bool empty() const { return keys_.empty(); }
  const std::vector<ApiKey>& all() const { return keys_; }

  // Null if there is no such key. The time taken tells nothing of how close the guess was.
  ApiKey* find(std::string_view secret);

 private:
  using Digest = std::array<unsigned char, 32>;

  void read_file(const std::filesystem::path& file);
  void add(std::string_view secret, ApiKey key);

  std::vector<ApiKey> keys_;
  std::vector<Digest> digests_;  // One per key.
};

}  // namespace tickwise::server
