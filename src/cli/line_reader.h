#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace tickwise::cli {

// The lines of a file or a pipe of any length, as they arrive. A line ends with LF, CRLF or CR.
class LineReader {
 public:
  static constexpr std::size_t kMaxLineBytes = std::size_t{32} << 20;

  struct Line {
    std::int64_t number = 0;  // From 1.
    std::string bytes;        // Without its end, and without a byte-order mark.
    bool too_long = false;    // Then `bytes` is empty.
  };

  // An empty path or "-" is standard input. Every error names the file.
  explicit LineReader(const std::string& path);
  // Reads a descriptor that stays the caller's.
  LineReader(int descriptor, std::string name);
  ~LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  // Nothing at the end of the input; and, unless it may wait, while a pipe has no whole line yet.
  std::optional<Line> next(bool may_wait);

  // The share of the input that has been taken, from 0 to 1. Unknown for a pipe.
  std::optional<double> share_read() const;

 private:
  void read_more();
  Line take_line();

  std::string name_;
  int descriptor_;
  bool owns_descriptor_ = false;
  std::uint64_t size_ = 0;  // 0 for a pipe.
  std::uint64_t bytes_read_ = 0;
  std::string buffer_;
  std::string_view unread_;  // In buffer_.
  Line line_{.number = 1};   // As far as it has been read.
  bool after_carriage_return_ = false;
  bool ended_ = false;
};

// Refuses a line that is too long or is not UTF-8 text.
void require_text(const LineReader::Line& line);

// A refusal names the column, and ends with `advice`.
json::value parse_json_line(std::string_view line, std::string_view advice);

}  // namespace tickwise::cli
