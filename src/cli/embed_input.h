#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/flags.h"
#include "cli/line_reader.h"

namespace tickwise::cli {

// One line of `tickwise embed`'s input that is not blank.
struct EmbedRecord {
  std::int64_t line = 0;
  std::string echo;   // The line as JSON: as it was written if it is JSON, and otherwise as a string.
  std::string text;   // To embed.
  std::string error;  // Why there is no text, or empty.
};

// Turns plain lines or JSON Lines into records. A bad line is a record too.
class EmbedInput {
 public:
  explicit EmbedInput(const EmbedOptions& options);

  // As LineReader::next.
  std::optional<EmbedRecord> next(bool may_wait);
  std::optional<double> share_read() const { return lines_.share_read(); }

 private:
  void read_text(const LineReader::Line& line, EmbedRecord& record) const;

  LineReader lines_;
  EmbedOptions::Format format_;  // Auto until the first line that is not blank.
  bool format_is_given_;
  std::string field_;
};

}  // namespace tickwise::cli
