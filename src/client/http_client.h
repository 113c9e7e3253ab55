#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tickwise::client {

struct Endpoint {
  std::string url;               // Such as "http://127.0.0.1:8000". A trailing "/" or "/v1" is ignored.
  std::string api_key;           // Empty sends none.
  double timeout_seconds = 900;  // For one whole exchange. 0 is no limit.
};

// A blocking client of one server, which keeps its connection. One thread at a time calls it.
// A path starts with "/". Redirects are not followed, so the key goes nowhere else, and loopback takes no proxy.
// Any answer but 2xx throws Error with the server's own message; a network fault is Status::Unavailable.
class HttpClient {
 public:
  // Gets the data of each server-sent event as it arrives. Returning false hangs up. It may throw.
  using EventSink = std::function<bool(std::string_view data)>;

  explicit HttpClient(Endpoint endpoint);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  // Returns the body.
  std::string get(std::string_view path);

  // Both return when the stream ends.
  void get_events(std::string_view path, const EventSink& sink);
  void post_events(std::string_view path, const std::string& json_body, const EventSink& sink);

 private:
  using ByteSink = std::function<bool(std::string_view bytes)>;
  // A null body makes it a GET.
  void exchange(std::string_view path, const std::string* body, const ByteSink& sink);

  Endpoint endpoint_;
  void* curl_;
};

// Raises the process's limit on file descriptors as far as it may go, and returns how many requests that allows at
// once.
int make_room_for_requests();

}  // namespace tickwise::client
