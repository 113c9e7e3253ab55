#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <deque>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/embed_input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

// Each line is a request of its own, so that a bad one fails alone. The engine batches those that are in flight.
constexpr std::size_t kLinesInFlight = 256;
constexpr std::size_t kBytesInFlight = std::size_t{8} << 20;

class EmbedProgress {
 public:
  void embedded(const Usage& usage) {
    ++embedded_;
    tokens_ += usage.prompt_tokens;
    truncated_ += usage.truncated_tokens > 0 ? 1 : 0;
  }

  void failed(const EmbedRecord& record) {
    ++failed_;
    status_.say(fmt::format("line {}: {}", record.line, record.error));
  }

  void update(std::optional<double> share) {
    if (status_.is_due()) status_.update((share ? fmt::format("{:.0f}%: ", 100 * *share) : "") + figures());
  }

  void finish() const { status_.say(fmt::format("Done in {:.1f} s: {}", status_.seconds(), figures())); }
  bool any_failed() const { return failed_ > 0; }

 private:
  std::string figures() const {
    return fmt::format("{} embedded, {} truncated, {} failed, {:.0f} tokens/s", embedded_, truncated_, failed_,
                       static_cast<double>(tokens_) / status_.seconds());
  }

  StatusLine status_{/*results_on_standard_output=*/true};
  std::int64_t embedded_ = 0;
  std::int64_t truncated_ = 0;
  std::int64_t failed_ = 0;
  std::int64_t tokens_ = 0;
};

// Without pooling, a list for each token.
std::string vector_json(const Embeddings& embeddings) {
  const std::span<const float> values = embeddings.vectors.front();
  std::string rows;
  for (std::size_t first = 0; first < values.size(); first += embeddings.dimensions) {
    rows += fmt::format("{}[{}]", first == 0 ? "" : ",", fmt::join(values.subspan(first, embeddings.dimensions), ","));
  }
  return embeddings.pooling == Pooling::None ? "[" + rows + "]" : rows;
}

// The engine's message, without the words that only a request has.
std::string cause_of(const Error& error) {
  std::string message = error.what();
  const auto replace = [&](std::string_view old, std::string_view with) {
    if (const std::size_t at = message.find(old); at != std::string::npos) message.replace(at, old.size(), with);
  };
  replace("input[0]: ", "");
  replace("`truncate`", "--truncate");
  return message;
}

// Prints a line of JSON for each record, in order.
class Embedder {
 public:
  Embedder(Engine& engine, const EmbedOptions& options) : engine_(engine), options_(options) {}

  // Returns whether every line was embedded.
  bool run(EmbedInput& input) {
    for (;;) {
      const bool has_room = in_flight_.size() < kLinesInFlight && bytes_in_flight_ < kBytesInFlight;
      // Answers that are due never wait for a silent pipe.
      std::optional<EmbedRecord> record = has_room ? input.next(in_flight_.empty()) : std::nullopt;
      if (record) {
        submit(std::move(*record), input.share_read());
      } else if (!in_flight_.empty()) {
        print_oldest();
      } else {
        progress_.finish();
        return !progress_.any_failed();
      }
    }
  }

 private:
  struct Job {
    EmbedRecord record;
    std::optional<double> share;             // Of the input, up to this line's end.
    std::unique_ptr<Generation> generation;  // Null if the record has an error.
  };

  void submit(EmbedRecord record, std::optional<double> share) {
    EmbeddingRequest request{
        .inputs = {std::move(record.text)}, .dimensions = options_.dimensions, .normalize = options_.normalize};
    request.truncate = options_.truncate;
    std::unique_ptr<Generation> generation;
    while (!generation && record.error.empty()) {
      try {
        generation = engine_.embed(request);
      } catch (const Error& error) {
        if (error.status() == Status::ResourceExhausted && !in_flight_.empty()) {
          print_oldest();
        } else {
          record.error = cause_of(error);
        }
      }
    }
    bytes_in_flight_ += record.echo.size();
    in_flight_.push_back({std::move(record), share, std::move(generation)});
  }

  void print_oldest() {
    Job job = std::move(in_flight_.front());
    in_flight_.pop_front();
    EmbedRecord& record = job.record;
    bytes_in_flight_ -= record.echo.size();
    std::string result = job.generation ? await(*job.generation, record) : "";
    if (!record.error.empty()) {
      result = R"("error":)" + json::serialize(json::string_view(record.error));
      progress_.failed(record);
    }
    print(fmt::format("{{\"line\":{},\"input\":{},{}}}\n", record.line, record.echo, result));
    progress_.update(job.share);
  }

  // Gives the members that tell the result, or sets the record's error.
  std::string await(Generation& generation, EmbedRecord& record) {
    std::string members;
    while (const std::optional<Event> event = generation.next()) {
      if (const auto* embeddings = std::get_if<Embeddings>(&*event)) {
        members = R"("embedding":)" + vector_json(*embeddings);
      } else if (const auto& final = std::get<Final>(*event); final.error) {
        record.error = cause_of(*final.error);
      } else {
        const int dropped = final.usage.truncated_tokens;
        if (dropped > 0) members += fmt::format(R"(,"truncated_tokens":{})", dropped);
        progress_.embedded(final.usage);
      }
    }
    return members;
  }

  Engine& engine_;
  const EmbedOptions& options_;
  EmbedProgress progress_;
  std::deque<Job> in_flight_;
  std::size_t bytes_in_flight_ = 0;
};

}  // namespace

int embed(const Options& options) {
  EmbedInput input(options.embed);  // A wrong path should fail before the minutes that a download can take.
  Engine engine(options.engine);
  const ModelInfo model = engine.models().front();
  require_task(model, Task::Embed, "embed");
  if (options.embed.dimensions > model.embedding_dimensions) {
    refuse("--dimensions: the model has only {}", model.embedding_dimensions);
  }
  return Embedder(engine, options.embed).run(input) ? 0 : 1;
}

}  // namespace tickwise::cli
