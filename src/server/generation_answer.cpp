#include "server/generation_answer.h"

#include "base/error.h"
#include "base/units.h"
#include "server/responses.h"

namespace tickwise::server {
namespace {

// Bounds one turn on the I/O thread, and what a slow reader's connection holds.
constexpr int kMaxEventsPerPoll = 64;

class GenerationAnswer final : public http::Answer {
 public:
  GenerationAnswer(std::unique_ptr<Generation> generation, std::unique_ptr<AnswerWriter> writer,
                   std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake)
      : generation_(std::move(generation)),
        writer_(std::move(writer)),
        timeline_(std::move(timeline)),
        wake_(std::move(wake)) {
    generation_->on_ready(wake_);
  }

  std::optional<http::Response> poll() override {
    std::string bytes;
    try {
      if (read_events(bytes)) return piece(std::move(bytes), false);
    } catch (const std::exception& exception) {
      if (!started_ && bytes.empty()) {
        return error_response(as_error(exception), timeline_.get(), writer_->error_format());
      }
      return piece(bytes + writer_->stream_error(as_error(exception), *timeline_), false);
    }
    if (bytes.empty()) return std::nullopt;
    return piece(std::move(bytes), true);
  }

  std::optional<http::Response> heartbeat() override {
    if (!writer_->streams()) return std::nullopt;
    return piece(writer_->heartbeat(), true);
  }

 private:
  // Appends what there is to send. Returns whether that completes the answer.
  bool read_events(std::string& bytes) {
    for (int count = 0; count < kMaxEventsPerPoll; ++count) {
      const std::optional<Event> event = generation_->poll();
      if (!event) return false;
      if (const auto* final = std::get_if<Final>(&*event)) {
        if (final->error) throw Error(*final->error);
        bytes += writer_->finish(final->usage, timeline_->finish(Status::Ok));
        return true;
      }
      if (std::holds_alternative<Echo>(*event)) continue;  // Of a request that only warms the cache.
      bytes += writer_->add(std::get<Delta>(*event));
      if (writer_->held_bytes() > kMaxUnstreamedBytes) {
        refuse_field("stream", "the answer exceeds the limit of {} for one that is held whole: {}",
                     format_size(kMaxUnstreamedBytes),
                     writer_->streams() ? "this API holds even a streamed one" : "it is not streamed");
      }
    }
    wake_();
    return false;
  }

  http::Response piece(std::string bytes, bool more) {
    if (!writer_->streams()) return with_timing(json_response(std::move(bytes)), timeline_->receipt());
    http::Response response{.body = std::move(bytes), .more = more};
    if (!std::exchange(started_, true)) {
      response.headers = {{"Content-Type", "text/event-stream"},
                          {"Cache-Control", "no-cache"},
                          {"X-Accel-Buffering", "no"}};  // Keeps nginx from holding events back.
      add_request_id(response, timeline_->receipt());
    }
    return response;
  }

  std::unique_ptr<Generation> generation_;
  std::unique_ptr<AnswerWriter> writer_;
  std::shared_ptr<telemetry::Timeline> timeline_;
  http::Wake wake_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<http::Answer> answer_with(std::unique_ptr<Generation> generation, std::unique_ptr<AnswerWriter> writer,
                                          std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake) {
  return std::make_unique<GenerationAnswer>(std::move(generation), std::move(writer), std::move(timeline),
                                            std::move(wake));
}

}  // namespace tickwise::server
