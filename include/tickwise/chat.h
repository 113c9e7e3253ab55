#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace tickwise {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text. In a chat's history it may be broken, as after a call that was cut short.
};

struct Message {
  std::string role;  // system, developer, user, assistant or tool.
  std::string content;
  std::string name;                  // Optional.
  std::string reasoning;             // An assistant's thinking. The template decides whether it is shown.
  std::vector<ToolCall> tool_calls;  // An assistant's.
  std::string tool_call_id;          // The call that a tool's message answers.
};

struct Tool {
  std::string name;
  std::optional<std::string> description;
  std::string parameters;      // A JSON Schema of an object, as text. Empty for a tool without parameters.
  std::optional<bool> strict;  // If true, a schema that cannot be enforced in full is refused.
};

inline constexpr std::size_t kMaxTools = 512;

enum class ToolChoice { Auto, None, Required };

struct ToolUse {
  ToolChoice choice = ToolChoice::Auto;
  std::vector<std::string> allowed;  // Names of the tools that may be called. Empty allows all.
  bool parallel = true;              // Whether an answer may hold more than one call.
};

struct Reasoning {
  std::optional<bool> enabled;    // Unset leaves it to the template.
  std::string effort;             // Such as "low", for a template that reads it. May be empty.
  std::optional<int> max_tokens;  // After this many tokens of thinking it is closed, and the answer follows.
};

// A conversation for the model's chat template. Its strings never become control tokens.
struct Chat {
  std::vector<Message> messages;
  bool add_generation_prompt = true;
  // The answer goes on where the last message, an assistant's, ends. It overrides add_generation_prompt.
  bool continue_final_message = false;
  std::vector<Tool> tools;
  ToolUse tool_use;
  Reasoning reasoning;
  std::string template_arguments;  // A JSON object of further variables for the template, as text. May be empty.
};

}  // namespace tickwise
