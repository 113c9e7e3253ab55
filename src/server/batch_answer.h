#pragma once

#include <memory>
#include <string>

#include "server/http/handler.h"
#include "telemetry/timeline.h"
#include "tickwise/engine.h"

namespace tickwise::server {

// How one dialect spells the answer to a BatchRequest. That can be many megabytes, and it is written on the I/O thread,
// so it comes a small part at a time.
class BatchWriter {
 public:
  virtual ~BatchWriter() = default;

  // Appends the next part of the response's own members, the first with a comma before it. Returns whether more
  // follows. `answer` is the same in every call.
  virtual bool write_part(const Event& answer, std::string& body) = 0;
};

// Answers with a JSON object of `id`, `model`, the writer's members, `usage` and `stats`.
// A large one goes out in chunks, each written when the client has taken the one before.
std::unique_ptr<http::Answer> answer_with(std::unique_ptr<Generation> generation, std::unique_ptr<BatchWriter> writer,
                                          std::shared_ptr<telemetry::Timeline> timeline, http::Wake wake);

}  // namespace tickwise::server
