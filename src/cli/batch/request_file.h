#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

#include "cli/batch/descriptor.h"
#include "cli/batch/digest.h"
#include "cli/line_reader.h"
#include "tickwise/error.h"

namespace tickwise::cli {

// One line of a batch's input that is not blank.
struct BatchLine {
  std::int64_t number = 0;
  std::string custom_id;  // Empty if the line has none of its own.
  std::string url;
  std::string body;
  std::string model;           // The body's, or empty.
  std::optional<Error> fault;  // Why the line is no request.
  // Unique in the file. A request keeps it when it moves or its JSON is spaced otherwise.
  Digest key;
};

// Reads OpenAI's batch format. A bad line is a BatchLine too.
class RequestFile {
 public:
  // "-" is standard input. That and any pipe is first copied to a temporary file, so that it can be read again.
  RequestFile(const std::string& path, std::uint64_t max_body_bytes);

  // Nothing at the end. Throws once the file is not what it was when this was made.
  std::optional<BatchLine> next();
  void rewind();

  const struct stat& status() const { return status_; }

 private:
  void copy_from(const Descriptor& source);
  void read_request(const LineReader::Line& text, BatchLine& line);
  void claim_id(std::string_view custom_id, BatchLine& line);
  void require_unchanged() const;

  std::string path_;
  std::uint64_t max_body_bytes_;
  struct stat status_ {};
  Descriptor file_;
  bool is_copy_ = false;
  std::optional<LineReader> lines_;
  DigestMap<std::int64_t> line_of_id_;
};

}  // namespace tickwise::cli
