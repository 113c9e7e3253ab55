#include "server/block_writer.h"

#include <fmt/core.h>

#include <utility>

namespace tickwise::server {

std::string BlockWriter::add(const Delta& delta) {
  std::string events;
  add_text(Block::Kind::Reasoning, delta.reasoning, events);
  add_text(Block::Kind::Text, delta.text, events);
  for (const ToolCallDelta& call : delta.tool_calls) {
    if (!call.id.empty()) open({.kind = Block::Kind::Call, .call_id = call.id, .name = call.name}, events);
    extend(call.arguments, events);
  }
  finish_reason_ = delta.finish_reason;
  stop_string_ = delta.stop_string;
  return events;
}

std::string BlockWriter::finish(const Usage& usage, const Receipt& receipt) {
  std::string events = stream_ ? begin() : "";
  // A request that only warms the cache has no block.
  if (blocks_.empty() && usage.completion_tokens == 0) return events + conclude(usage, receipt);
  if (blocks_.empty()) open({}, events);  // Clients read the first block without looking.
  Block& last = blocks_.back();
  last.cut_short = last.kind == Block::Kind::Call ? finish_reason_ != FinishReason::ToolCalls
                                                  : finish_reason_ == FinishReason::Length;
  if (stream_) events += close_events(last);
  return events + conclude(usage, receipt);
}

std::string BlockWriter::begin() {
  return std::exchange(begun_, true) ? "" : begin_events();
}

std::string BlockWriter::typed_event(std::string_view type, std::string_view members) {
  return fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}}}\n\n", type, members);
}

void BlockWriter::open(Block block, std::string& events) {
  if (stream_) events += blocks_.empty() ? begin() : close_events(blocks_.back());
  block.index = blocks_.size();
  blocks_.push_back(std::move(block));
  if (stream_) events += open_events(blocks_.back());
}

void BlockWriter::extend(std::string_view piece, std::string& events) {
  if (piece.empty()) return;
  blocks_.back().text += piece;
  held_bytes_ += piece.size();
  on_extended(blocks_.back());
  if (stream_) events += extend_events(blocks_.back(), piece);
}

void BlockWriter::add_text(Block::Kind kind, std::string_view text, std::string& events) {
  if (text.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) open({.kind = kind}, events);
  extend(text, events);
}

}  // namespace tickwise::server
