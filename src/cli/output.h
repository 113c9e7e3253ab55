#pragma once

#include <string>
#include <string_view>

#include "tickwise/stats.h"

namespace tickwise::cli {

// Writes to standard output at once. Throws when that fails, as on a full disk.
void print(std::string_view text);

// One line of a description: the label, then the text in a column of its own.
std::string row(std::string_view label, std::string_view text);

// The rows that `serve` and `info` show of a model.
std::string describe_model(const ModelInfo& model);

// Refuses a model that is for another task than the subcommand's, and says what can use it.
void require_task(const ModelInfo& model, Task task, std::string_view subcommand);

// One word for a POSIX shell.
std::string shell_quoted(std::string_view text);

// A model's text with its lines and tabs, but with nothing that could steer a terminal.
std::string harmless(std::string_view text);

}  // namespace tickwise::cli
