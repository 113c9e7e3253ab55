#include <gmock/gmock.h>

#include "server/api_keys.h"
#include "server/origin_policy.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise::server {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::Not;

ApiKeys keys_from(std::string_view toml) {
  const test::TempDir folder;
  return {"", folder.write("keys.toml", toml)};
}

TEST(ApiKeys, ReadsEveryFieldFromAFileWithABomAndCrlf) {
  ApiKeys keys = keys_from(
      "\xEF\xBB\xBF[[keys]]\r\nkey = 'one'\r\nname = 'team'\r\nadmin = true\r\n"
      "[[keys]]\r\nkey = 'two'\r\nname = 'b'\r\nrequests_per_minute = 7\r\nmodels = ['m']\r\ncache_group = 'team'\r\n"
      "[[keys]]\r\nkey = 'three'\r\nname = 'c'\r\nmodels = []\r\ncache_group = 'team'\r\n");
  const ApiKey& one = *keys.find("one");
  const ApiKey& two = *keys.find("two");
  const ApiKey& three = *keys.find("three");
  EXPECT_TRUE(one.admin && one.may_use("any") && !one.rate_limit);
  EXPECT_TRUE(!two.admin && two.may_use("m") && !two.may_use("any"));
  EXPECT_EQ(two.rate_limit->per_minute(), 7);
  EXPECT_FALSE(three.may_use("m"));
  EXPECT_EQ(two.caller.cache_group, three.caller.cache_group);
  EXPECT_NE(one.caller.cache_group, two.caller.cache_group);  // Being named like a group is not being in it.
  for (const char* guess : {"", "on", "one ", "ONE", "onetwo"}) EXPECT_EQ(keys.find(guess), nullptr);
}

TEST(ApiKeys, ErrorsNameTheLineAndTheCauseButNoKey) {
  const std::string first = "[[keys]]\nkey = 'hunter2'\nname = 'a'\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "line 1: expected at least one [[keys]]"},
      {"keys = []", "line 1: expected at least one [[keys]]"},
      {"\nkey = 'hunter2'", "line 2: unknown field 'key'"},
      {first + "model = ['m']", "line 4: unknown field 'model'"},
      {first + "admin = 1", "line 4: admin must be true or false"},
      {first + "requests_per_minute = 0", "line 4: requests_per_minute must be"},
      {first + "models = 'm'", "line 4: models must be a list"},
      {first + "models = [1]", "line 4: each of models must be a string"},
      {first + "[[keys]]\nname = 'b'", "line 4: each [[keys]] table needs a key"},
      {first + "[[keys]]\nkey = ''", "line 5: key must be a string that is not empty"},
      {first + "[[keys]]\nkey = 'hunter2'\nname = 'b'", "line 4: the key is the same as that of 'a'"},
      {first + "[[keys]]\nkey = 'x'\nname = 'a'", "line 4: the name 'a' is taken"},
      {"[[keys]]\nkey = 'hunter2 '\nname = 'a'", "line 1: an API key must be printable"},
      {"[[keys]]\nkey = hunter2", "line 2: Error while parsing"},
      {"[[keys]]\nkey = thunter2", "line 2: Error while parsing"},
      {"hunter2", "line 1: Error while parsing"},
  };
  for (const auto& [text, expected] : cases) {
    const std::string message = test::error_of([&toml = text] { keys_from(toml); });
    EXPECT_THAT(message, HasSubstr("keys.toml, " + expected));
    EXPECT_THAT(message, Not(HasSubstr("hun")));
  }
}

TEST(RateLimit, AllowsAMinutesWorthAtOnceAndThenTheRate) {
  RateLimit limit(3);
  const Clock::time_point start;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(limit.take(start), 0);
  EXPECT_EQ(limit.take(start), 20);
  EXPECT_EQ(limit.take(start + 15s), 5);
  EXPECT_EQ(limit.take(start + 20s), 0);  // Refused requests cost nothing.
  for (int i = 0; i < 3; ++i) EXPECT_EQ(limit.take(start + 1h), 0);
  EXPECT_EQ(limit.take(start + 1h), 20);
}

std::string verdict(const OriginPolicy& policy, const std::string& host, const char* origin = nullptr) {
  http::RequestHead head{.method = "POST", .headers = {{"host", host}}};
  if (origin != nullptr) head.headers.push_back({"origin", origin});
  return policy.check(head).value_or(http::Refusal{.code = "ok"}).code;
}

TEST(OriginPolicy, OnLoopbackWithoutAKeyOnlyLoopbackNamesPass) {
  const OriginPolicy policy({.allowed_hosts = {"LLM.example"}});
  for (const char* host : {"localhost", "LocalHost:80", "127.0.0.1:8000", "127.9.9.9", "[::1]:1", "llm.example:443"}) {
    EXPECT_EQ(verdict(policy, host), "ok") << host;
  }
  for (const char* host : {"", "other.example", "127.0.0.1.other.example", "localhost.other.example", "0.0.0.0:8000",
                           "localhost:80@other.example", "a.llm.example"}) {
    EXPECT_EQ(verdict(policy, host), "host_not_allowed") << host;
  }
}

TEST(OriginPolicy, WithoutAKeyOnlyOurOwnAndListedOriginsPass) {
  for (const bool on_loopback : {true, false}) {
    const OriginPolicy policy({{"https://app.example"}, {"llm.example"}, on_loopback});
    for (const char* origin : {"http://localhost:8000", "https://app.example", "https://llm.example"}) {
      EXPECT_EQ(verdict(policy, "localhost:8000", origin), "ok") << origin;
    }
    for (const char* origin :
         {"null", "", "http://localhost:3000", "http://app.example", "https://app.example.other.example"}) {
      EXPECT_EQ(verdict(policy, "localhost:8000", origin), "origin_not_allowed") << origin;
    }
  }
}

TEST(OriginPolicy, AKeyReplacesBothChecks) {
  EXPECT_EQ(verdict(OriginPolicy({.needs_key = true}), "other.example", "https://third.example"), "ok");
}

TEST(OriginPolicy, RefusesEntriesThatCouldNeverMatch) {
  EXPECT_REFUSED(OriginPolicy({.cors_origins = {"app.example"}}), "--cors-origins");
  EXPECT_REFUSED(OriginPolicy({.cors_origins = {"https://app.example/"}}), "--cors-origins");
  EXPECT_REFUSED(OriginPolicy({.allowed_hosts = {"llm.example:443"}}), "--allowed-hosts");
  EXPECT_REFUSED(OriginPolicy({.allowed_hosts = {"*.example"}}), "--allowed-hosts");
}

}  // namespace
}  // namespace tickwise::server
