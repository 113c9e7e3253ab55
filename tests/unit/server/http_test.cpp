#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <random>

#include "server/http/request_parser.h"
#include "server/server.h"
#include "support/errors.h"
#include "telemetry/telemetry.h"

namespace tickwise::http {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;
using Progress = RequestParser::Progress;

constexpr Limits kLimits{.body_bytes = 100, .total_body_bytes = 150, .header_bytes = 200};
constexpr const char* kPost = "POST / HTTP/1.1\r\nHost: a\r\n";

struct Reader {
  explicit Reader(const std::shared_ptr<Body::Total>& total = std::make_shared<Body::Total>(0))
      : parser(kLimits, total) {}

  Progress feed(std::string_view bytes) {
    input += bytes;
    const Progress progress = parser.parse(input);
    return progress == Progress::HeadDone ? parser.parse(input) : progress;
  }

  RequestParser parser;
  std::string input;
};

// Feeds pieces of `step` bytes. Returns 0 unless the request is refused.
int refusal_status(std::string_view request, std::size_t step) {
  Reader reader;
  for (std::size_t at = 0; at < request.size(); at += step) {
    if (reader.feed(request.substr(at, step)) == Progress::Refused) return reader.parser.refusal().status;
  }
  return 0;
}

TEST(RequestParser, ReadsTheSameRequestHoweverItIsCut) {
  const std::string request =
      "POST /v1/a%2Fb%zz%4?x=%20 HTTP/1.1\r\nHOST: a\r\nTransfer-Encoding: Chunked\r\n\r\n"
      "5;ext=1\r\nhello\r\n7\r\n, world\r\n0\r\nAuthorization: late\r\n\r\n";
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Reader reader;
    Progress progress = Progress::NeedMore;
    for (std::size_t at = 0, size = 0; at < request.size(); at += size) {
      ASSERT_EQ(progress, Progress::NeedMore);
      size = 1 + random() % (1 + round % 40);
      progress = reader.feed(request.substr(at, size));
    }
    ASSERT_EQ(progress, Progress::Done);
    const RequestHead& head = reader.parser.head();
    EXPECT_EQ(head.path, "/v1/a/b%zz%4");
    EXPECT_EQ(head.query, "x=%20");
    EXPECT_EQ(head.header("host"), "a");
    EXPECT_EQ(head.header("authorization"), std::nullopt);
    EXPECT_EQ(reader.parser.take_body()->bytes(), "hello, world");
  }
}

TEST(RequestParser, LeavesTheNextRequestUnread) {
  Reader reader;
  EXPECT_EQ(reader.feed(std::string(kPost) + "Content-Length: 2\r\n\r\nokGET /next"), Progress::Done);
  EXPECT_EQ(reader.input, "GET /next");
}

TEST(RequestParser, TakesTheHostOfAnAbsoluteTarget) {
  Reader reader;
  ASSERT_EQ(reader.feed("GET http://b:1/health HTTP/1.1\r\nHost: a\r\n\r\n"), Progress::Done);
  EXPECT_EQ(reader.parser.head().header("host"), "b:1");
  EXPECT_EQ(reader.parser.head().path, "/health");
}

TEST(RequestParser, RefusesWhatIsAmbiguousOrTooLarge) {
  const std::string post = kPost;
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_fields;
  for (int i = 0; i < 40; ++i) many_fields += "a: b\r\n";
  const std::vector<std::pair<std::string, int>> cases{
      {post + "Content-Length: 100\r\n\r\n" + std::string(100, 'x'), 0},
      {post + "Content-Length: 101\r\n\r\n", 413},
      {post + "Content-Length: 18446744073709551615\r\n\r\n", 413},
      {chunked + "40\r\n" + std::string(64, 'x') + "\r\n40\r\n", 413},
      {chunked + "1;" + std::string(300, 'x'), 431},
      {chunked + "0\r\n" + many_fields, 431},
      {chunked + "zz\r\n", 400},
      {post + many_fields + "\r\n", 431},
      {"GET /" + std::string(300, 'x'), 431},
      {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {post + "Content-Length: -1\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {post + "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", 400},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {post + "Content-Encoding: gzip\r\n\r\n", 415},
      {post + "Host: b\r\n\r\n", 400},
      {"GET / HTTP/1.1\r\n\r\n", 400},
      {"GET / HTTP/1.0\r\n\r\n", 0},
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400},
  };
  for (const auto& [request, status] : cases) {
    for (const std::size_t step : {1, 7, 1000}) EXPECT_EQ(refusal_status(request, step), status) << step << request;
  }
}

TEST(RequestParser, BodiesShareOneTotalUntilTheyAreFreed) {
  const auto total = std::make_shared<Body::Total>(0);
  const std::string head = std::string(kPost) + "Content-Length: 100\r\n\r\n";
  {
    Reader first(total);
    Reader second(total);
    EXPECT_EQ(second.feed(head), Progress::NeedMore);  // A length that is only announced holds nothing.
    EXPECT_EQ(first.feed(head + std::string(100, 'x')), Progress::Done);
    EXPECT_EQ(second.feed(std::string(50, 'x')), Progress::NeedMore);
    ASSERT_EQ(second.feed("x"), Progress::Refused);
    EXPECT_EQ(second.parser.refusal().code, "too_many_body_bytes");
  }
  EXPECT_EQ(*total, 0U);
}

Server start(const ServerOptions& options) {
  return {options, std::make_shared<telemetry::Telemetry>()};
}

int port_of(const Server& server) {
  return std::stoi(server.url().substr(server.url().rfind(':') + 1));
}

std::string get(const Server& server, const std::string& path) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(port_of(server)), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  EXPECT_EQ(write(connection, request.data(), request.size()), std::ssize(request));
  std::string response;
  std::array<char, 1024> buffer{};
  for (ssize_t count = 0; (count = read(connection, buffer.data(), buffer.size())) > 0;) {
    response.append(buffer.data(), count);
  }
  close(connection);
  return response;
}

TEST(Server, SaysWhyItCannotServeYetOrAnyMore) {
  Server server = start({.port = 0});
  for (const char* path : {"/health", "/v1/models"}) {
    const std::string response = get(server, path);
    EXPECT_THAT(response, StartsWith("HTTP/1.1 503 "));
    EXPECT_THAT(response, HasSubstr("Retry-After: 1\r\n"));
    EXPECT_THAT(response, HasSubstr(R"("code":"loading")"));
  }
  EXPECT_THAT(get(server, "/metrics"), HasSubstr("tickwise_requests_total{"));
  EXPECT_THAT(get(server, "/stats"), StartsWith("HTTP/1.1 200 "));
  server.drain();
  EXPECT_THAT(get(server, "/health"), HasSubstr(R"("code":"draining")"));
}

TEST(Server, RefusesOptionsThatCannotWork) {
  const Server first = start({.port = 0});
  EXPECT_REFUSED(start({.port = port_of(first)}), "Address already in use");
  EXPECT_REFUSED(start({.port = 65536}), "--port");
  EXPECT_REFUSED(start({.host = "", .port = 0}), "--host");
  EXPECT_REFUSED(start({.port = 0, .tls_cert = "a.pem"}), "both --tls-cert and --tls-key");
  EXPECT_REFUSED(start({.port = 0, .heartbeat_seconds = -1}), "--heartbeat-seconds");
  EXPECT_REFUSED(start({.port = 0, .limits = {.connections = 0}}), "--max-connections");
  EXPECT_REFUSED(start({.port = 0, .limits = {.total_body_bytes = 1}}), "--max-total-body");
}

}  // namespace
}  // namespace tickwise::http
