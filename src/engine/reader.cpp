#include "engine/reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/answer_text.h"
#include "engine/echo.h"
#include "telemetry/timeline.h"
#include "text/answer/call_ids.h"

namespace tickwise {
namespace {

double mean_logprob(const std::vector<OutputToken>& tokens) {
  if (tokens.empty()) return -std::numeric_limits<double>::infinity();
  double sum = 0;
  for (const OutputToken& token : tokens) sum += token.chosen.logprob;
  return sum / static_cast<double>(tokens.size());
}

Event answer_of(const PreparedBatch& batch, InputValues values) {
  if (batch.task == Task::Embed) return Embeddings{batch.pooling, batch.normalize, batch.dimensions, std::move(values)};
  std::vector<RankedDocument> documents(values.size());
  for (int index = 0; index < std::ssize(values); ++index) {
    const float logit = values[index].front();
    documents[index] = {.index = index, .score = 1 / (1 + std::exp(-logit)), .logit = logit};
  }
  std::ranges::stable_sort(documents, std::greater(), &RankedDocument::logit);
  documents.resize(std::min<std::size_t>(documents.size(), batch.top_n));
  return Ranking{std::move(documents)};
}

class Reader final : public Generation {
 public:
  Reader(std::shared_ptr<const PreparedRequest> request, std::shared_ptr<Channel> channel)
      : request_(std::move(request)),
        channel_(std::move(channel)),
        answers_(request_->n, AnswerText(*request_)),
        candidates_(request_->picks_best() ? request_->choices : 0) {}

  ~Reader() override {
    channel_->on_ready(nullptr);
    if (!ended_) channel_->cancel();
    // Here, because the engine's thread may be the last to hold the timeline, and must not be the one to finish it.
    try {
      timeline().finish(Status::Cancelled);
    } catch (const std::exception& cause) {
      log_line(LogLevel::Error, cause.what());
    }
  }

  const std::string& id() const override { return timeline().id(); }
  const std::string& model() const override { return request_->model; }
  std::optional<Event> next() override { return read(true); }
  std::optional<Event> poll() override { return read(false); }
  void cancel() override { channel_->cancel(); }

  void on_ready(std::function<void()> notify) override {
    // The channel does not know of the events that its last item became.
    if (notify && !events_.empty()) notify();
    channel_->on_ready(std::move(notify));
  }

  const PreparedRequest& request() const { return *request_; }

 private:
  telemetry::Timeline& timeline() const { return *request_->timeline; }

  std::optional<Event> read(bool wait) {
    while (events_.empty() && !ended_) {
      std::optional<ChannelItem> output = channel_->receive(wait);
      if (!output) break;
      if (auto* token = std::get_if<OutputToken>(&*output)) {
        if (request_->picks_best()) {
          candidates_[token->choice].push_back(std::move(*token));
        } else {
          add_delta(token->choice, *token);
        }
      } else if (const auto* scores = std::get_if<PromptScores>(&*output)) {
        events_.emplace_back(make_echo(*request_, *scores));
      } else if (auto* values = std::get_if<InputValues>(&*output)) {
        events_.push_back(answer_of(*request_->batch, std::move(*values)));
      } else {
        end(std::get<Final>(std::move(*output)));
      }
    }
    if (events_.empty()) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    record(event);
    return event;
  }

  void record(Event& event) const {
    if (auto* final = std::get_if<Final>(&event)) {
      final->receipt = final->error ? timeline().finish(final->error->status(), final->error->code())
                                    : timeline().finish(Status::Ok);
    } else if (const auto* delta = std::get_if<Delta>(&event); delta != nullptr && delta->finish_reason) {
      timeline().add_finish_reason(name_of(*delta->finish_reason));
    }
  }

  // A finish reason ends the choice.
  Delta delta_of(int choice, AnswerPiece piece, std::optional<FinishReason> reason) {
    Delta delta{.choice = choice, .finish_reason = reason};
    if (reason) {
      AnswerText& answer = answers_[choice].value();
      answer.finish(piece);
      delta.stop_string = answer.stop_string();
      // A stop string may have been among what was held back.
      if (reason == FinishReason::Length && answer.stopped()) delta.finish_reason = FinishReason::Stop;
      if (reason == FinishReason::Stop && answer.ends_with_whole_call()) delta.finish_reason = FinishReason::ToolCalls;
      reasoning_tokens_ += answer.reasoning_tokens();
      answers_[choice].reset();
    }
    delta.reasoning = std::move(piece.reasoning);
    delta.text = std::move(piece.text);
    delta.tool_calls = std::move(piece.calls);
    for (ToolCallDelta& call : delta.tool_calls) {
      if (!call.name.empty()) call.id = new_call_id(request_->format.short_ids);
    }
    return delta;
  }

  void add_delta(int choice, const OutputToken& token) {
    const Clock::time_point start = Clock::now();
    Delta delta = delta_of(choice, answers_[choice].value().push(token.chosen.token), token.finish_reason);
    delta.tokens = {token.chosen.token};
    if (request_->logprobs) {
      TokenLogprobs& logprobs = delta.logprobs.emplace_back(TokenLogprobs{.chosen = spelled(token.chosen)});
      for (const ScoredToken& alternative : token.top) logprobs.top.push_back(spelled(alternative));
    }
    timeline().add_detokenize(seconds_since(start));
    events_.emplace_back(std::move(delta));
  }

  Logprob spelled(const ScoredToken& scored) const {
    return {scored.token, std::string(request_->text->tokenizer().bytes(scored.token)), scored.logprob};
  }

  void end(Final final) {
    if (request_->picks_best()) {
      std::ranges::stable_sort(candidates_, std::greater(), mean_logprob);
      for (int choice = 0; choice < request_->n; ++choice) {
        for (const OutputToken& token : candidates_[choice]) add_delta(choice, token);
      }
      for (const std::vector<OutputToken>& tokens : std::span(candidates_).subspan(request_->n)) {
        AnswerText unreturned(*request_);
        for (const OutputToken& token : tokens) unreturned.push(token.chosen.token);
        reasoning_tokens_ += unreturned.reasoning_tokens();
      }
      candidates_.clear();
    }
    const bool cancelled = final.error && final.error->status() == Status::Cancelled;
    // Without an error, a choice is left only when the request wanted no token.
    const FinishReason reason = cancelled     ? FinishReason::Cancelled
                                : final.error ? FinishReason::Error
                                              : FinishReason::Length;
    for (int choice = 0; choice < request_->n; ++choice) {
      if (!answers_[choice]) continue;
      events_.emplace_back(delta_of(choice, {}, reason));
    }
    final.usage.reasoning_tokens = reasoning_tokens_;
    events_.emplace_back(std::move(final));
    ended_ = true;
  }

  std::shared_ptr<const PreparedRequest> request_;
  std::shared_ptr<Channel> channel_;
  std::vector<std::optional<AnswerText>> answers_;    // Of the choices that have not finished.
  std::vector<std::vector<OutputToken>> candidates_;  // With best_of, every choice is held until the end.
  std::deque<Event> events_;
  int reasoning_tokens_ = 0;
  bool ended_ = false;
};

}  // namespace

std::string_view name_of(FinishReason reason) {
  constexpr std::array<std::string_view, 5> kNames = {"stop", "length", "cancelled", "error", "tool_calls"};
  return kNames.at(static_cast<std::size_t>(reason));
}

std::unique_ptr<Generation> make_reader(std::shared_ptr<const PreparedRequest> request,
                                        std::shared_ptr<Channel> channel) {
  return std::make_unique<Reader>(std::move(request), std::move(channel));
}

std::uint64_t echo_bytes_up_to(const Generation& reader) {
  const auto* own = dynamic_cast<const Reader*>(&reader);
  if (own == nullptr) refuse("the previous generation of a batch must be one that the engine returned");
  const PreparedRequest& request = own->request();
  return request.earlier_echo_bytes + (request.echo ? request.bytes() : 0);
}

}  // namespace tickwise
