#include "server/batch_answer.h"

#include <fmt/core.h>

#include <utility>

#include "server/responses.h"

namespace tickwise::server {
namespace {

// Bounds one turn on the I/O thread, and what a slow reader's connection holds.
constexpr std::size_t kChunkBytes = 256 << 10;

std::string usage_field(const Usage& usage) {
  return fmt::format(
      R"(,"usage":{{"prompt_tokens":{0},"total_tokens":{0},"prompt_tokens_details":{{"cached_tokens":{1}}}}})",
      usage.prompt_tokens, usage.cached_tokens);
}

class BatchAnswer final : public http::Answer {
 public:
  BatchAnswer(std::unique_ptr<Generation> generation, std::unique_ptr<BatchWriter> writer,
              std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake)
      : generation_(std::move(generation)),
        writer_(std::move(writer)),
        timeline_(std::move(timeline)),
        body_(fmt::format(R"({{"id":"{}","model":{})", timeline_->id(), json_string(generation_->model()))) {
    generation_->on_ready(std::move(wake));
  }

  std::optional<http::Response> poll() override {
    try {
      return next_piece();
    } catch (const std::exception& exception) {
      http::Response response = error_response(as_error(exception), timeline_.get());
      if (started_) throw;  // The status has gone out, so only a broken connection can tell the client.
      return response;
    }
  }

  std::optional<http::Response> heartbeat() override { return std::nullopt; }

 private:
  // The Final stops the receipt's clock, so it is read only once the answer has been written.
  std::optional<http::Response> next_piece() {
    while (body_.size() < kChunkBytes) {
      if (unwritten_) {
        if (!writer_->write_part(*unwritten_, body_)) unwritten_.reset();
        continue;
      }
      std::optional<Event> event = generation_->poll();
      if (!event) return std::nullopt;
      if (const auto* final = std::get_if<Final>(&*event)) return last_piece(*final);
      unwritten_ = std::move(event);
    }
    return piece(true);
  }

  http::Response last_piece(const Final& final) {
    if (final.error) throw Error(*final.error);
    body_ +=
        usage_field(final.usage) + truncation_field(final.usage) + stats_field(timeline_->finish(Status::Ok)) + "}";
    return piece(false);
  }

  http::Response piece(bool more) {
    http::Response response = json_response(std::exchange(body_, {}));
    response.more = more;
    if (std::exchange(started_, true)) return response;
    return with_timing(std::move(response), timeline_->receipt());
  }

  std::unique_ptr<Generation> generation_;
  std::unique_ptr<BatchWriter> writer_;
  std::shared_ptr<telemetry::Timeline> timeline_;
  std::string body_;  // Written, and not yet sent.
  std::optional<Event> unwritten_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<http::Answer> answer_with(std::unique_ptr<Generation> generation, std::unique_ptr<BatchWriter> writer,
                                          std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake) {
  return std::make_unique<BatchAnswer>(std::move(generation), std::move(writer), std::move(timeline), std::move(wake));
}

}  // namespace tickwise::server
