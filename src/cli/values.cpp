#include "cli/values.h"

#include <strings.h>

#include <algorithm>

namespace tickwise::cli {

std::size_t parse_choice(const std::string& text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find_if(choices, [&](const std::string& choice) {
    return choice.size() == text.size() && ::strcasecmp(choice.c_str(), text.c_str()) == 0;
  });
  if (found == choices.end()) refuse("{} is not one of {}", quote(text), fmt::join(choices, ", "));
  return found - choices.begin();
}

bool parse_switch(const std::string& text) {
  return parse_choice(text, {"true", "false", "1", "0", "yes", "no", "on", "off"}) % 2 == 0;
}

std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items;
  for (std::size_t start = 0; (start = text.find_first_not_of(", ", start)) != std::string::npos;) {
    const std::string item = text.substr(start, text.find(',', start) - start);
    items.push_back(item.substr(0, item.find_last_not_of(' ') + 1));
    start += item.size();
  }
  return items;
}

}  // namespace tickwise::cli
