#include "cli/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/units.h"
#include "base/utf8.h"

namespace tickwise::cli {
namespace {

std::string format_count(double count) {
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.1f}M", count / 1e6) : fmt::format("{:.0f}K", count / 1e3);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(Status::Unknown, "standard output: {}", std::generic_category().message(errno));
  }
}

std::string row(std::string_view label, std::string_view text) {
  return fmt::format("{:<13}{}\n", label, printable(text));
}

std::string describe_model(const ModelInfo& model) {
  const MemoryPlan& memory = model.memory;
  return row("Model", model.name) +
         row("  Family", fmt::format("{}, {} parameters, {} layers, vocabulary of {}", model.architecture,
                                     format_count(model.parameters), model.layers, model.vocabulary)) +
         row("  Tensors", model.tensor_types) +
         row("  Context", fmt::format("{} tokens, {} chat template", model.max_context,
                                      model.has_chat_template ? "with a" : "without a")) +
         row("  Memory", fmt::format("weights {} + KV cache {} ({} tokens) + scratch {} + tokenizer {} = {}",
                                     format_size(memory.weights), format_size(memory.kv_pool), model.kv_tokens,
                                     format_size(memory.scratch), format_size(memory.tokenizer),
                                     format_size(memory.weights + memory.kv_pool + memory.scratch + memory.tokenizer)));
}

std::string harmless(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\n\t\r"), text.size());
    result += printable(text.substr(0, end));
    // A carriage return could overwrite the line. Dropping it turns CRLF into a plain line end.
    if (end < text.size() && text[end] != '\r') result += text[end];
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return result;
}

}  // namespace tickwise::cli
