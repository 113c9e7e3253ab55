#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tickwise::client {

// Splits a stream of server-sent events, however it is cut into pieces. Keeps only their data.
class EventParser {
 public:
  // Returns the events that these bytes complete. Refuses an event of more than 64 MiB.
  std::vector<std::string> feed(std::string_view bytes);

 private:
  void end_line(std::vector<std::string>& events);

  std::string line_;
  std::string data_;  // Each of its lines ends in a line feed.
  bool after_return_ = false;
};

}  // namespace tickwise::client
