#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "tickwise/chat.h"

namespace tickwise {

inline constexpr std::string_view kParagraphBreak = "\n\n";

// One message as the template sees it.
struct Turn {
  std::string_view role;              // A template_role, so the template may build a control token of it.
  std::vector<std::size_t> parts;     // The chat's messages whose contents it joins.
  std::optional<std::size_t> author;  // The message whose other fields it has.
};

// Which system messages become part of a user turn.
enum class Folding { None, Later, All };

// "system", "user", "assistant" or "tool". Empty for a role that is unknown.
std::string_view template_role(std::string_view role);

// Leading system messages merge.
std::vector<Turn> to_turns(const std::vector<Message>& messages);

// A folded message joins a user turn next to it: the one after, else the one before. Failing both, it becomes one.
std::vector<Turn> fold(const std::vector<Turn>& turns, Folding folding);

}  // namespace tickwise
