#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "server/http/handler.h"
#include "server/responses.h"
#include "telemetry/timeline.h"
#include "tickwise/engine.h"

namespace tickwise::server {

// An answer that is not streamed is held whole, and logprobs times choices can make it gigabytes.
inline constexpr std::size_t kMaxUnstreamedBytes = 64U << 20;

// How one dialect spells one generation, streamed or whole. It runs on the I/O thread, so it encodes as it goes.
class AnswerWriter {
 public:
  virtual ~AnswerWriter() = default;

  virtual bool streams() const = 0;

  // Each returns the bytes to send now, which may be none. A writer that does not stream returns all at the end.
  virtual std::string add(const Delta& delta) = 0;
  virtual std::string finish(const Usage& usage, const Receipt& receipt) = 0;

  // What add() has kept back so far.
  virtual std::size_t held_bytes() const { return 0; }

  // Ends a stream whose status has already gone out, and finishes its timeline.
  virtual std::string stream_error(const Error& error, telemetry::Timeline& timeline) = 0;

  // For an error that comes before any byte of the answer.
  virtual ErrorFormat error_format() const { return openai_error; }

  // What a silent stream sends to show life.
  virtual std::string heartbeat() { return ": keep-alive\n\n"; }
};

// Answers with a generation's events. The status waits for the first bytes, so an early error still gets its own.
std::unique_ptr<http::Answer> answer_with(std::unique_ptr<Generation> generation, std::unique_ptr<AnswerWriter> writer,
                                          std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake);

}  // namespace tickwise::server
