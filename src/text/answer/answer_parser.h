#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/utf8.h"
#include "text/answer/answer_format.h"
#include "text/answer/argument_readers.h"
#include "tickwise/result.h"

namespace tickwise {

// What some bytes of an answer have made certain.
struct AnswerPiece {
  std::string reasoning;
  std::string text;
  std::vector<ToolCallDelta> calls;  // Without ids.
};

// Splits an answer into reasoning, text and calls, in linear time, with the same result however it is cut into pieces.
// Reasoning and arguments come out as valid UTF-8, text as the bytes that it was. White space around markers is
// dropped.
class AnswerParser {
 public:
  // `format` must outlive it.
  explicit AnswerParser(const AnswerFormat& format);

  void push(std::string_view bytes, AnswerPiece& out);
  // Adds what was held back.
  void finish(AnswerPiece& out);

  // Whether a control token with this spelling means something here, so that it should be pushed.
  bool reads_marker(std::string_view spelling) const;
  bool thinking() const { return place_ == Place::Thinking; }
  // Whether the last bytes may turn out to have opened thinking.
  bool undecided() const { return place_ == Place::Start || place_ == Place::MessageStart || place_ == Place::Header; }
  bool ends_with_whole_call() const { return calls_ > 0 && place_ == Place::BeforeName; }

 private:
  enum class Place {
    Start,
    Thinking,
    AfterThinking,
    TextStart,
    Text,
    BeforeName,
    Name,
    Arguments,
    MessageStart,  // This and the next are Harmony's.
    Header,
  };

  // Each returns false when it must wait for more input.
  bool step(std::string_view& input, AnswerPiece& out);
  bool read_start(std::string_view& input);
  bool read_thinking(std::string_view& input, AnswerPiece& out);
  bool read_after_thinking(std::string_view& input);
  bool read_text_start(std::string_view& input, AnswerPiece& out);
  bool read_text(std::string_view& input, AnswerPiece& out);
  bool read_name(std::string_view& input, AnswerPiece& out);
  bool read_arguments(std::string_view& input, AnswerPiece& out);
  bool read_message_start(std::string_view& input);
  bool read_header(std::string_view& input);

  void open_thinking();
  void open_calls(std::string_view marker, AnswerPiece& out);
  void begin_call(std::string name, AnswerPiece& out);
  void add_reasoning(std::string_view bytes, AnswerPiece& out);
  void add_text(std::string_view bytes, AnswerPiece& out);
  void add_arguments(std::string_view json, AnswerPiece& out) const;
  // The held spaces and `bytes`, less the spaces at their end, which are held in turn.
  std::string release_spaces(std::string_view bytes);
  std::span<const std::string_view> text_markers() const;

  const AnswerFormat* format_;
  std::vector<std::string_view> triggers_;  // Their markers, sorted.
  Place place_;
  std::string unread_;  // The start of a marker, perhaps.
  std::string spaces_;  // Dropped if a marker follows.
  std::string word_;    // A name or a header so far.
  Utf8Assembler characters_;
  std::variant<ObjectReader, XmlReader> arguments_ = ObjectReader(false);
  bool has_reasoning_ = false;
  bool has_text_ = false;
  int calls_ = 0;
};

}  // namespace tickwise
