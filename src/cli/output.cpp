#include "cli/output.h"

#include <fmt/format.h>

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

std::string task_rows(const ModelInfo& model) {
  if (model.task == Task::Generate) {
    return row("  Context", fmt::format("{} tokens, {} chat template", model.max_context,
                                        model.has_chat_template ? "with a" : "without a"));
  }
  if (model.task == Task::Rerank) {
    return row("  Task", "rerank") +
           row("  Context", fmt::format("{} tokens for the query and a document", model.max_context));
  }
  return row("  Task", fmt::format("embed, {} dimensions, pooling {}", model.embedding_dimensions,
                                   name_of(model.pooling.value()))) +
         row("  Context", fmt::format("{} tokens for each input", model.max_context));
}

std::string memory_sum(const ModelInfo& model, const MemoryPlan& memory) {
  const auto [weights, kv_pool, scratch, tokenizer, state_slots] = memory;
  std::string sum = "weights " + format_size(weights);
  if (kv_pool > 0) sum += fmt::format(" + KV cache {} ({} tokens)", format_size(kv_pool), model.kv_tokens);
  if (state_slots > 0) {
    sum += fmt::format(" + state {} ({} slot{})", format_size(state_slots), model.state_slots,
                       model.state_slots == 1 ? "" : "s");
  }
  sum += " + scratch " + format_size(scratch);
  if (tokenizer > 0) sum += " + tokenizer " + format_size(tokenizer);
  return fmt::format("{} = {}", sum, format_size(weights + kv_pool + state_slots + scratch + tokenizer));
}

std::string share_of(const DevicePlan& plan) {
  const auto layers = [](int count) { return fmt::format("{} layer{}", count, count == 1 ? "" : "s"); };
  std::vector<std::string> parts;
  if (plan.id == "cpu") parts.emplace_back("the embedding look-up");
  if (plan.layers == 1) parts.push_back(fmt::format("layer {}", plan.first_layer));
  if (plan.layers > 1) {
    parts.push_back(fmt::format("layers {} to {}", plan.first_layer, plan.first_layer + plan.layers - 1));
  }
  if (plan.expert_layers > 0) parts.push_back("the routed experts of " + layers(plan.expert_layers));
  if (plan.output) parts.emplace_back("the output");
  if (plan.draft_layers > 0) parts.push_back(layers(plan.draft_layers) + " of the draft model");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string placement_rows(const ModelInfo& model) {
  if (model.placement.size() <= 1) {
    return row("  Memory", memory_sum(model, model.memory)) + row("  Placement", model.placement_reason);
  }
  std::string rows = row("  Placement", model.placement_reason);
  for (const DevicePlan& plan : model.placement) {
    rows += row("  " + plan.id, fmt::format("{}: {}", plan.name, share_of(plan)));
    rows += row("    Memory",
                memory_sum(model, plan.memory) + (plan.shares_host_memory ? ", of the machine's own memory" : ""));
  }
  return rows;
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
  return row("Model", model.name) +
         row("  Family", fmt::format("{}, {} parameters, {} layers, vocabulary of {}", model.architecture,
                                     format_count(model.parameters), model.layers, model.vocabulary)) +
         row("  Tensors", model.tensor_types) + task_rows(model) + placement_rows(model);
}

void require_task(const ModelInfo& model, Task task, std::string_view subcommand) {
  if (model.task == task) return;
  const std::string_view use = model.task == Task::Generate ? "generates text; --pooling makes it embed"
                               : model.task == Task::Embed
                                   ? "makes embeddings; use `tickwise embed` or `tickwise serve`"
                                   : "is a reranker; use `tickwise serve` and /v1/rerank";
  refuse("`tickwise {}` needs a model that can {}, and {} {}", subcommand, name_of(task), quote(model.name), use);
}

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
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
