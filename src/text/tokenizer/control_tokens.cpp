#include <algorithm>
#include <array>

#include "text/tokenizer/pipeline.h"

namespace tickwise {
namespace {

// Many files name only the end of a text, although their chat template ends a turn with one of these.
constexpr std::array<std::string_view, 11> kEndSpellings = {
    "<|im_end|>", "<|eot_id|>",    "<|eom_id|>", "<|eot|>",       "<|end|>",         "<|return|>",
    "<|call|>",   "<end_of_turn>", "<turn|>",    "<|endoftext|>", "<|end_of_text|>",
};

void add_known_end_tokens(Pipeline& pipeline) {
  // Where <|return|> ends a turn, <|end|> only ends one of its messages.
  const bool has_return = pipeline.vocabulary->find("<|return|>").has_value();
  for (const std::string_view spelling : kEndSpellings) {
    const std::optional<Token> token = pipeline.vocabulary->find(spelling);
    if (token && !(has_return && spelling == "<|end|>")) pipeline.end_tokens.push_back(*token);
  }
}

void make_control(Pipeline& pipeline, Token token) {
  const std::string_view piece = pipeline.vocabulary->piece(token);
  if (!looks_like_marker(piece) || fallback_byte(piece)) return;
  const auto added = std::ranges::find(pipeline.added, token, &AddedToken::id);
  if (added == pipeline.added.end()) {
    pipeline.added.push_back({.id = token, .content = std::string(piece), .special = true});
  } else {
    added->special = true;
  }
}

}  // namespace

void settle_control_tokens(Pipeline& pipeline) {
  std::vector<Token>& ends = pipeline.end_tokens;
  if (pipeline.eos) ends.push_back(*pipeline.eos);
  add_known_end_tokens(pipeline);
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  for (const Token token : ends) make_control(pipeline, token);
  if (pipeline.bos) make_control(pipeline, *pipeline.bos);
}

}  // namespace tickwise
