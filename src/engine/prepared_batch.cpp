#include "engine/prepared_batch.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <functional>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "engine/prompt.h"
#include "telemetry/timeline.h"
#include "text/input_encoding.h"

namespace tickwise {
namespace {

// Several milliseconds of tokenising, beside which starting a thread costs little.
constexpr std::size_t kBytesPerThread = 32 << 10;

// Calls `task` for each index. If some throw, the lowest one's exception comes out.
void for_each_index(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& task) {
  const auto run_share = [&](std::size_t share) {
    for (std::size_t index = count * share / threads; index < count * (share + 1) / threads; ++index) task(index);
  };
  std::vector<std::future<void>> others(threads - 1);
  for (std::size_t share = 1; share < threads; ++share) {
    others[share - 1] = std::async(std::launch::async, run_share, share);
  }
  run_share(0);
  for (std::future<void>& other : others) other.get();
}

// Fills a request's batch with its inputs, and holds them to the model's length and the memory limit.
class InputEncoder {
 public:
  // Takes an input's index, and its name for errors.
  using Encode = std::function<EnclosedText(std::size_t, std::string_view)>;

  InputEncoder(PreparedRequest& request, const ServedModel& model, bool truncate, const BatchLimits& limits)
      : request_(request), batch_(*request.batch), model_(model), truncate_(truncate), limits_(limits) {
    if (request.timeline) request.timeline->enter(Phase::Tokenize);
  }

  std::size_t longest_input() const { return model_.info.max_context; }

  std::vector<Token> tokenize(std::string_view text, std::string_view name) const {
    const TextMemory::Lease lease = lease_for_text(*model_.text, text.size(), name);
    return encode_plain(model_.text->tokenizer(), text, model_.purpose.lower_case);
  }

  void encode_all(std::size_t count, std::size_t text_bytes, const Encode& encode) {
    if (count == 0) refuse_field(batch_.field(), "must not be empty");
    if (count > kMaxInputs) refuse_field(batch_.field(), "at most {} are allowed, not {}", kMaxInputs, count);
    batch_.inputs.resize(count);
    const std::size_t threads = std::min<std::size_t>(limits_.threads, count);
    for_each_index(count, std::clamp<std::size_t>(text_bytes / kBytesPerThread, 1, threads),
                   [&](std::size_t index) { add(index, encode); });
    for (const PreparedBatch::Input& input : batch_.inputs) batch_.tokens += static_cast<int>(input.tokens.size());
    request_.truncated_tokens = static_cast<int>(std::min<std::uint64_t>(dropped_, INT_MAX));
    if (request_.timeline) request_.timeline->set_input_tokens(batch_.tokens);
  }

 private:
  void add(std::size_t index, const Encode& encode) {
    const std::string name = batch_.name_of_input(index);
    try {
      EnclosedText input = encode(index, name);
      check_length(input, name);
      dropped_ += input.dropped;
      batch_.inputs[index] = {std::move(input.tokens), input.second_text};
    } catch (const Error& error) {
      throw Error(error.status(), error.what(), std::string(batch_.field()), error.code());
    }
    if ((bytes_ += batch_.bytes_of_input(batch_.inputs[index].tokens.size())) > limits_.bytes) {
      refuse_field(batch_.field(),
                   "these and their answer are over the limit of {} that the memory budget leaves for one request "
                   "(--memory); send fewer at a time",
                   format_size(limits_.bytes));
    }
  }

  void check_length(const EnclosedText& input, std::string_view name) const {
    if (input.tokens.empty()) refuse_field(name, "must not be empty");
    if (input.tokens.size() <= longest_input() && (truncate_ || input.dropped == 0)) return;
    throw Error(Status::InvalidArgument,
                fmt::format("{}: this model's maximum context length is {} tokens, but {} {} tokens; shorten it{}",
                            name, longest_input(), batch_.task == Task::Embed ? "it has" : "with the query it has",
                            input.tokens.size() + input.dropped, truncate_ ? "" : ", or set `truncate`"),
                {}, "context_length_exceeded");
  }

  PreparedRequest& request_;
  PreparedBatch& batch_;
  const ServedModel& model_;
  bool truncate_;
  BatchLimits limits_;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> dropped_ = 0;
};

// Ids that end as the model's texts do keep that end when they are cut, because it may be the token that is pooled.
EnclosedText fit_ids(const Tokenizer& tokenizer, std::span<const Token> ids, std::size_t limit) {
  const std::vector<Token>& suffix = tokenizer.enclosure().suffix;
  const bool has_suffix = ids.size() > suffix.size() && std::ranges::equal(ids.last(suffix.size()), suffix);
  return has_suffix ? enclose({.suffix = suffix}, ids.first(ids.size() - suffix.size()), limit)
                    : enclose({}, ids, limit);
}

}  // namespace

PreparedRequest prepare_request(const EmbeddingRequest& request, const ServedModel& model, const BatchLimits& limits) {
  PreparedRequest prepared = begin_preparing(request, Task::Embed, model);
  const int width = model.info.embedding_dimensions;
  const int dimensions = request.dimensions.value_or(width);
  if (dimensions < 1 || dimensions > width) {
    refuse_field("dimensions", "must be between 1 and the model's {}, not {}", width, dimensions);
  }
  prepared.batch = {
      .task = Task::Embed, .pooling = model.purpose.pooling, .dimensions = dimensions, .normalize = request.normalize};

  std::size_t text_bytes = 0;
  for (const EmbeddingInput& input : request.inputs) {
    if (const auto* text = std::get_if<std::string>(&input)) text_bytes += text->size();
  }
  const Tokenizer& tokenizer = model.text->tokenizer();
  InputEncoder encoder(prepared, model, request.truncate, limits);
  encoder.encode_all(request.inputs.size(), text_bytes, [&](std::size_t index, std::string_view name) {
    if (const auto* ids = std::get_if<std::vector<Token>>(&request.inputs[index])) {
      require_known_tokens(tokenizer, *ids, name);
      return fit_ids(tokenizer, *ids, encoder.longest_input());
    }
    const auto& text = std::get<std::string>(request.inputs[index]);
    if (text.empty()) refuse_field(name, "must not be empty");
    return enclose(tokenizer.enclosure(), encoder.tokenize(text, name), encoder.longest_input());
  });
  return prepared;
}

PreparedRequest prepare_request(const RerankRequest& request, const ServedModel& model, const BatchLimits& limits) {
  PreparedRequest prepared = begin_preparing(request, Task::Rerank, model);
  const bool is_prompted = model.purpose.pooling == Pooling::Last;
  if (request.query.empty()) refuse_field("query", "must not be empty");
  if (request.top_n.value_or(1) < 1) refuse_field("top_n", "must be at least 1, not {}", *request.top_n);
  if (!is_prompted && !request.instruction.empty()) {
    refuse_field("instruction", "model {} is a cross-encoder, and takes none", quote(model.info.name));
  }
  prepared.batch = {.task = Task::Rerank, .pooling = model.purpose.pooling, .top_n = request.top_n.value_or(INT_MAX)};

  std::size_t text_bytes = 0;
  for (const std::string& document : request.documents) text_bytes += document.size();
  prepared.batch->document_bytes = text_bytes;
  const Tokenizer& tokenizer = model.text->tokenizer();
  InputEncoder encoder(prepared, model, request.truncate, limits);
  const Enclosure enclosure = is_prompted ? RerankPrompt::enclosure(tokenizer) : tokenizer.enclosure();
  const std::vector<Token> query = encoder.tokenize(
      is_prompted ? RerankPrompt::first_text(request.instruction, request.query) : request.query, "query");
  encoder.encode_all(request.documents.size(), text_bytes, [&](std::size_t index, std::string_view name) {
    const std::string& text = request.documents[index];
    return enclose(enclosure, query, encoder.tokenize(is_prompted ? RerankPrompt::second_text(text) : text, name),
                   encoder.longest_input());
  });
  return prepared;
}

}  // namespace tickwise
