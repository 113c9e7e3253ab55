#include "text/answer/answer_parser.h"

#include <algorithm>
#include <utility>

#include "text/answer/markers.h"

namespace tickwise {
namespace {

constexpr std::string_view kHarmonyMessageStarts[] = {harmony::kChannel, harmony::kStart, "to="};
constexpr std::string_view kHarmonyTextEnds[] = {harmony::kChannel, harmony::kEnd, harmony::kStart};

}  // namespace

AnswerParser::AnswerParser(const AnswerFormat& format) : format_(&format), place_(Place::TextStart) {
  for (const AnswerFormat::Trigger& trigger : format.triggers) triggers_.emplace_back(trigger.marker);
  std::ranges::sort(triggers_);
  if (format.start == AnswerFormat::Start::Thinking) {
    place_ = Place::Thinking;
    has_reasoning_ = format.continues_thinking;
  } else if (format.start == AnswerFormat::Start::Undecided) {
    place_ = is_harmony(format.calls) ? Place::MessageStart : Place::Start;
  }
}

void AnswerParser::push(std::string_view bytes, AnswerPiece& out) {
  unread_ += bytes;
  std::string_view input = unread_;
  while (!input.empty() && step(input, out)) {
  }
  unread_.erase(0, unread_.size() - input.size());
}

void AnswerParser::finish(AnswerPiece& out) {
  const std::string unread = std::exchange(unread_, {});
  if (place_ == Place::Thinking) {
    add_reasoning(unread, out);
    out.reasoning += characters_.finish();
  } else if (place_ == Place::Arguments) {
    add_arguments(characters_.finish(), out);
  } else if (place_ == Place::Start || place_ == Place::TextStart || place_ == Place::Text) {
    out.text += std::exchange(spaces_, {}) + unread;
  }
}

bool AnswerParser::reads_marker(std::string_view spelling) const {
  if (!is_answer_marker(spelling)) return false;
  // There a grammar has counted its characters.
  if (format_->constrained || place_ == Place::Arguments) return true;
  const auto has_it = [&](std::string_view marker) { return marker.find(spelling) != std::string_view::npos; };
  if (place_ == Place::Thinking) return has_it(format_->thinking->close);
  if (place_ == Place::Start && has_it(format_->thinking->open)) return true;
  if (place_ == Place::Start || place_ == Place::AfterThinking || place_ == Place::TextStart || place_ == Place::Text) {
    return std::ranges::any_of(triggers_, has_it) || std::ranges::any_of(text_markers(), has_it);
  }
  return true;
}

bool AnswerParser::step(std::string_view& input, AnswerPiece& out) {
  switch (place_) {
    case Place::Start:
      return read_start(input);
    case Place::Thinking:
      return read_thinking(input, out);
    case Place::AfterThinking:
      return read_after_thinking(input);
    case Place::TextStart:
      return read_text_start(input, out);
    case Place::Text:
      return read_text(input, out);
    case Place::BeforeName:
      if (read_to_marker(input, format_->calls->before_name).marker.empty()) return false;
      place_ = Place::Name;
      return true;
    case Place::Name:
      return read_name(input, out);
    case Place::Arguments:
      return read_arguments(input, out);
    case Place::MessageStart:
      return read_message_start(input);
    case Place::Header:
      return read_header(input);
  }
  return false;
}

bool AnswerParser::read_start(std::string_view& input) {
  if (!format_->constrained) spaces_ += take_spaces(input);
  const MarkerMatch open = take_marker(input, format_->thinking->open);
  if (open.undecided) return false;
  place_ = Place::TextStart;
  if (!open.marker.empty()) open_thinking();
  return true;
}

bool AnswerParser::read_thinking(std::string_view& input, AnswerPiece& out) {
  const auto [reasoning, close] = read_to_marker(input, format_->thinking->close);
  add_reasoning(reasoning, out);
  if (close.empty()) return false;
  out.reasoning += characters_.finish();
  spaces_.clear();
  place_ = is_harmony(format_->calls) ? Place::MessageStart : Place::AfterThinking;
  return true;
}

// A constraint may itself ask for white space at the start.
bool AnswerParser::read_after_thinking(std::string_view& input) {
  if (!format_->constrained) take_spaces(input);
  if (input.empty() || take_marker(input, format_->thinking->after_close).undecided) return false;
  place_ = Place::TextStart;
  return true;
}

bool AnswerParser::read_text_start(std::string_view& input, AnswerPiece& out) {
  const MarkerMatch trigger = take_marker(input, triggers_);
  if (trigger.undecided) return false;
  place_ = Place::Text;
  if (!trigger.marker.empty()) open_calls(trigger.marker, out);
  return true;
}

std::span<const std::string_view> AnswerParser::text_markers() const {
  if (format_->calls_follow_text()) return triggers_;
  if (is_harmony(format_->calls) && !format_->constrained) return kHarmonyTextEnds;
  return {};
}

bool AnswerParser::read_text(std::string_view& input, AnswerPiece& out) {
  const auto [text, marker] = read_to_marker(input, text_markers());
  add_text(text, out);
  if (marker.empty()) return false;
  if (format_->calls_follow_text()) {
    open_calls(marker, out);
  } else {
    place_ = marker == harmony::kEnd ? Place::MessageStart : Place::Header;
  }
  return true;
}

bool AnswerParser::read_name(std::string_view& input, AnswerPiece& out) {
  const std::size_t length = std::ranges::find_if_not(input, is_tool_name_character) - input.begin();
  word_ += input.substr(0, length);
  input.remove_prefix(length);
  if (input.empty()) return false;
  place_ = Place::BeforeName;
  if (!word_.empty()) begin_call(std::exchange(word_, {}), out);
  return true;
}

bool AnswerParser::read_arguments(std::string_view& input, AnswerPiece& out) {
  std::string json;
  const bool ended = std::visit([&](auto& reader) { return reader.read(input, json); }, arguments_);
  add_arguments(characters_.push(json), out);
  if (ended) place_ = Place::BeforeName;
  return ended;
}

bool AnswerParser::read_message_start(std::string_view& input) {
  take_spaces(input);
  std::string_view ahead = input;
  const MarkerMatch start = take_marker(ahead, kHarmonyMessageStarts);
  if (start.undecided) return false;
  place_ = start.marker.empty() ? Place::Text : Place::Header;
  return true;
}

bool AnswerParser::read_header(std::string_view& input) {
  const std::string_view ends[] = {harmony::kMessage, format_->calls->before_name};
  const auto [header, end] = read_to_marker(input, std::span(ends).first(triggers_.empty() ? 1 : 2));
  word_ += header;
  if (end.empty()) return false;
  place_ = end == harmony::kMessage ? Place::Text : Place::Name;
  if (place_ == Place::Text && word_.find("analysis") != std::string::npos) open_thinking();
  word_.clear();
  return true;
}

void AnswerParser::open_thinking() {
  spaces_ = has_reasoning_ ? "\n" : "";
  place_ = Place::Thinking;
}

void AnswerParser::open_calls(std::string_view marker, AnswerPiece& out) {
  spaces_.clear();
  const auto trigger = std::ranges::find(format_->triggers, marker, &AnswerFormat::Trigger::marker);
  place_ = trigger->rest.empty() ? Place::Name : Place::BeforeName;
  if (trigger->tool) begin_call(format_->tools[*trigger->tool].name, out);
}

void AnswerParser::begin_call(std::string name, AnswerPiece& out) {
  if (format_->calls->arguments == ArgumentSyntax::Xml) {
    static const ParameterTypes kUnknown;
    const auto tool = std::ranges::find(format_->tools, name, &AnswerFormat::Callable::name);
    arguments_ = XmlReader(tool == format_->tools.end() ? kUnknown : tool->parameters);
  } else {
    arguments_ = ObjectReader(format_->calls->arguments == ArgumentSyntax::Gemma);
  }
  out.calls.push_back({.index = calls_++, .name = std::move(name)});
  place_ = Place::Arguments;
}

void AnswerParser::add_reasoning(std::string_view bytes, AnswerPiece& out) {
  // Harmony may think again after its text, which callers no longer expect.
  if (has_text_) return;
  if (!has_reasoning_) take_spaces(bytes);
  has_reasoning_ = has_reasoning_ || !bytes.empty();
  out.reasoning += characters_.push(release_spaces(bytes));
}

void AnswerParser::add_text(std::string_view bytes, AnswerPiece& out) {
  has_text_ = has_text_ || !bytes.empty();
  out.text += format_->calls_follow_text() ? release_spaces(bytes) : std::exchange(spaces_, {}).append(bytes);
}

void AnswerParser::add_arguments(std::string_view json, AnswerPiece& out) const {
  if (json.empty()) return;
  if (out.calls.empty()) out.calls.push_back({.index = calls_ - 1});
  out.calls.back().arguments += json;
}

std::string AnswerParser::release_spaces(std::string_view bytes) {
  const std::string_view body = without_trailing_spaces(bytes);
  std::string released;
  if (!body.empty()) released = std::exchange(spaces_, {}).append(body);
  spaces_ += bytes.substr(body.size());
  return released;
}

}  // namespace tickwise
