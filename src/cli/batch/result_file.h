#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "cli/batch/descriptor.h"
#include "cli/batch/digest.h"
#include "cli/batch/request_file.h"
#include "server/http/message.h"

namespace tickwise::cli {

// A batch's output, which is also its only record of what is done. Each result's id holds the format's version, the
// key of its request, a digest of the models and a checksum of the line, so any line is known to be ours and whole.
class ResultFile {
 public:
  enum class Earlier { Nothing, Answered, Failed };

  // Locks the file and reads it, and refuses one that holds anything but results. An empty path, "-" or /dev/stdout is
  // standard output, which like a pipe has no earlier results. `models` is any text that changes with the models.
  ResultFile(const std::string& path, const struct stat& input, std::string_view models, bool retry_failed);

  // Call it for each line of the input, and then settle(). Later it only tells what the file has kept.
  Earlier keep(const Digest& key);
  // Refuses an answer that no line has kept. Otherwise removes the failures that none has kept, and a torn last line.
  void settle();

  // A result is written whole, or these throw.
  void write(const BatchLine& line, const http::Response& response);
  void write_fault(const BatchLine& line);
  // Waits for the disk.
  void finish();

  bool is_standard_output() const { return is_standard_output_; }

 private:
  struct Entry {
    std::int64_t line = 0;
    bool answered = false;
    bool reusable = false;
    bool kept = false;
  };

  using Visit = std::function<void(std::string_view text, std::int64_t number)>;

  void open_and_lock(const struct stat& input);
  // Visits the lines that are whole and not blank, and returns the offset of their end.
  std::uint64_t each_line(const Visit& visit) const;
  void index(std::string_view text, std::int64_t number, bool retry_failed);
  void rewrite();
  void append(const BatchLine& line, std::string_view members);
  [[noreturn]] void fail_with(int cause) const;

  const bool is_standard_output_;
  const std::string path_;
  const std::uint32_t models_;
  Descriptor file_;
  bool can_resume_ = false;
  std::uint64_t size_ = 0;  // Of the whole lines.
  DigestMap<Entry> entries_;
};

}  // namespace tickwise::cli
