#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {
namespace {

// Many files name only the end of a text, although their chat template ends a turn with one of these.
constexpr std::string_view kEndSpellings[] = {
    "<|im_end|>", "<|eot_id|>",    "<|eom_id|>", "<|eot|>",          "<|end|>",       "<|return|>",      "<|call|>",
    "<eos>",      "<end_of_turn>", "<turn|>",    "<|tool_response>", "<|endoftext|>", "<|end_of_text|>",
};

// Gemma 2 and 3 have an added token for each of their tags, and were trained on web pages that are spelled with them.
constexpr std::string_view kHtmlElements[] = {
    "a",   "b",   "bbox",  "blockquote", "body", "caption", "code",   "div",   "em", "footer", "h1",   "h2",
    "h3",  "h4",  "h5",    "h6",         "html", "i",       "iframe", "img",   "li", "s",      "span", "strong",
    "sub", "sup", "table", "tbody",      "td",   "tfoot",   "th",     "thead", "tr", "u",      "ul",
};

bool is_html_tag(std::string_view spelling) {
  if (!spelling.starts_with('<') || !spelling.ends_with('>')) return false;
  spelling.remove_prefix(spelling.starts_with("</") ? 2 : 1);
  spelling.remove_suffix(1);
  return std::ranges::count(kHtmlElements, spelling) > 0;
}

void tell_html_from_markers(std::vector<AddedToken>& added) {
  // In other vocabularies, "</s>" and "<code>" are markers. None has a use for this one.
  if (std::ranges::find(added, "<blockquote>", &AddedToken::content) == added.end()) return;
  for (AddedToken& token : added) token.plain_text = is_html_tag(token.content);
}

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
  constexpr std::size_t kMostEndTokens = 256;
  if (ends.size() > kMostEndTokens) refuse("there are {} end tokens, and the limit is {}", ends.size(), kMostEndTokens);
  for (const Token token : ends) make_control(pipeline, token);
  if (pipeline.bos) make_control(pipeline, *pipeline.bos);
  tell_html_from_markers(pipeline.added);
}

}  // namespace tickwise
