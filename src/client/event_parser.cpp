#include "client/event_parser.h"

#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace tickwise::client {

std::vector<std::string> EventParser::feed(std::string_view bytes) {
  constexpr std::size_t kMaxEventBytes = std::size_t{64} << 20;
  std::vector<std::string> events;
  for (const char byte : bytes) {
    // A line ends in CR, LF or both.
    if (std::exchange(after_return_, byte == '\r') && byte == '\n') continue;
    if (byte == '\r' || byte == '\n') {
      end_line(events);
    } else {
      line_ += byte;
    }
  }
  if (line_.size() + data_.size() > kMaxEventBytes) refuse("an event is longer than {}", format_size(kMaxEventBytes));
  return events;
}

void EventParser::end_line(std::vector<std::string>& events) {
  if (line_.empty() && !data_.empty()) {
    data_.pop_back();
    events.push_back(std::exchange(data_, {}));
  } else if (line_ == "data" || line_.starts_with("data:")) {
    const std::size_t start = line_.starts_with("data: ") ? 6 : 5;
    if (start < line_.size()) data_.append(line_, start);
    data_ += '\n';
  }
  line_.clear();
}

}  // namespace tickwise::client
