#include "client/completion.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <optional>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"

namespace tickwise::client {
namespace {

// Null where the JSON pointer leads nowhere.
const json::value& at(const json::value& root, std::string_view pointer) {
  static const json::value null;
  json::error_code error;
  const json::value* found = root.find_pointer(pointer, error);
  return found == nullptr ? null : *found;
}

json::value parse_answer(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    refuse("the server sent {}, which is not JSON", quote(text));
  }
}

}  // namespace

std::vector<double> Timings::gaps() const {
  std::vector<double> gaps;
  for (std::size_t index = 1; index < arrivals.size(); ++index) gaps.push_back(arrivals[index] - arrivals[index - 1]);
  return gaps;
}

double Timings::worst_gap() const {
  double worst = 0;
  for (const double gap : gaps()) worst = std::max(worst, gap);
  return worst;
}

Timings time_completion(const Target& target, const std::vector<Token>& prompt, int tokens,
                        const ChunkWatcher& watcher) {
  json::object request{{"model", target.model}, {"prompt", json::array(prompt.begin(), prompt.end())},
                       {"max_tokens", tokens},  {"ignore_eos", true},
                       {"stream", true},        {"stream_options", json::object{{"include_usage", true}}}};
  if (target.greedy) request["temperature"] = 0;
  const std::string body = json::serialize(request);
  HttpClient client(target.endpoint);
  Timings timings;
  std::optional<std::int64_t> counted;
  bool wanted = true;
  const Clock::time_point sent = Clock::now();
  client.post_events("/v1/completions", body, [&](std::string_view data) {
    const double now = seconds_since(sent);
    if (data == "[DONE]") return true;
    const json::value event = parse_answer(data);
    if (const json::value& error = at(event, "/error"); !error.is_null()) {
      fail(Status::Unavailable, "the stream ended in an error: {}", quote(json::serialize(error)));
    }
    if (const std::int64_t* count = at(event, "/usage/completion_tokens").if_int64()) counted = *count;
    const json::string* text = at(event, "/choices/0/text").if_string();
    if (text == nullptr) return true;
    timings.finished = now;
    if (text->empty()) return true;
    timings.arrivals.push_back(now);
    wanted = !watcher || watcher(static_cast<int>(timings.arrivals.size()));
    return wanted;
  });
  // A short answer may be all control tokens, which have no text.
  if (timings.arrivals.empty() && timings.finished > 0 && counted == tokens) timings.arrivals = {timings.finished};
  if (timings.arrivals.empty()) refuse("the server streamed no text");
  if (wanted && !counted) refuse("the stream did not say how many tokens it had; stream_options must be supported");
  if (wanted && *counted != tokens) {
    refuse("{} tokens came instead of {}; the server must heed ignore_eos, and have a context of {}", *counted, tokens,
           prompt.size() + tokens);
  }
  return timings;
}

std::string first_model(const Endpoint& endpoint) {
  const json::value list = parse_answer(HttpClient(endpoint).get("/v1/models"));
  if (const json::array* models = at(list, "/data").if_array()) {
    for (const json::value& model : *models) {
      const json::string* name = at(model, "/id").if_string();
      const json::value& task = at(model, "/task");
      if (name != nullptr && task != "embed" && task != "rerank") return {name->data(), name->size()};
    }
  }
  refuse("/v1/models lists no model that generates");
}

}  // namespace tickwise::client
