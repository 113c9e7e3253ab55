#include "text/chat/turns.h"

namespace tickwise {

std::string_view template_role(std::string_view role) {
  for (const std::string_view known : {"system", "user", "assistant", "tool"}) {
    if (role == known) return known;
  }
  return role == "developer" ? "system" : "";
}

std::vector<Turn> to_turns(const std::vector<Message>& messages) {
  std::vector<Turn> turns;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const std::string_view role = template_role(messages[i].role);
    const bool merges = role == "system" && turns.size() == 1 && turns[0].role == "system";
    if (!merges) turns.push_back({.role = role, .author = i});
    turns.back().parts.push_back(i);
  }
  return turns;
}

std::vector<Turn> fold(const std::vector<Turn>& turns, Folding folding) {
  std::vector<Turn> result;
  std::vector<std::size_t> waiting;
  const auto place_waiting = [&] {
    if (waiting.empty()) return;
    if (result.empty() || result.back().role != "user") result.push_back({.role = "user"});
    result.back().parts.insert(result.back().parts.end(), waiting.begin(), waiting.end());
    waiting.clear();
  };
  for (const Turn& turn : turns) {
    const bool is_first = &turn == turns.data();
    if (turn.role == "system" && (folding == Folding::All || (folding == Folding::Later && !is_first))) {
      waiting.insert(waiting.end(), turn.parts.begin(), turn.parts.end());
      continue;
    }
    if (turn.role != "user") place_waiting();
    result.push_back(turn);
    result.back().parts.insert(result.back().parts.begin(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  place_waiting();
  return result;
}

}  // namespace tickwise
