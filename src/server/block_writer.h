#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/generation_answer.h"

namespace tickwise::server {

// A run of one kind of output.
struct Block {
  enum class Kind { Reasoning, Text, Call };

  Kind kind = Kind::Text;
  std::size_t index = 0;
  std::string text;  // Of a call, its arguments.
  std::string call_id;
  std::string name;
  bool cut_short = false;
};

// For the dialects whose answer is one choice, as a list of blocks, and whose stream has typed events that open, extend
// and close each block. A dialect spells the events, and the functions that return them are called only for a stream.
class BlockWriter : public AnswerWriter {
 public:
  explicit BlockWriter(bool stream) : stream_(stream) {}

  bool streams() const final { return stream_; }
  std::string add(const Delta& delta) override;
  std::string finish(const Usage& usage, const Receipt& receipt) final;
  std::size_t held_bytes() const override { return held_bytes_; }

 protected:
  virtual std::string begin_events() = 0;
  virtual std::string open_events(const Block& block) = 0;
  virtual std::string extend_events(const Block& block, std::string_view piece) = 0;
  virtual std::string close_events(const Block& block) = 0;
  // The last events of a stream, or the whole answer.
  virtual std::string conclude(const Usage& usage, const Receipt& receipt) = 0;

  // Called before the events of each piece, streamed or not.
  virtual void on_extended(const Block& /*block*/) {}

  // The stream's first events, unless they have been sent.
  std::string begin();
  // `members` are those beside the type, each after a comma.
  static std::string typed_event(std::string_view type, std::string_view members);

  const std::vector<Block>& blocks() const { return blocks_; }
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  const std::optional<std::string>& stop_string() const { return stop_string_; }

 private:
  void open(Block block, std::string& events);
  void extend(std::string_view piece, std::string& events);
  void add_text(Block::Kind kind, std::string_view text, std::string& events);

  bool stream_;
  bool begun_ = false;
  std::vector<Block> blocks_;  // The last one is open.
  std::size_t held_bytes_ = 0;
  std::optional<FinishReason> finish_reason_;
  std::optional<std::string> stop_string_;
};

}  // namespace tickwise::server
