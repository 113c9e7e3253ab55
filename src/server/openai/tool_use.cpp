#include "server/openai/tool_use.h"

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server::openai {
namespace {

// Chat completions put an object's details into a member that is named after its type, and responses beside the type.
Fields details_of(const Fields& typed) {
  return typed.object(typed.required_string("type")).value_or(typed);
}

bool names_a_tool(const Fields& reference) {
  return is_one_of(reference.required_string("type"), {"function", "custom"});
}

ToolChoice parse_mode(const Fields& holder, std::string_view name) {
  const std::string_view mode = holder.keyword(name, {"auto", "none", "required"}).value_or("auto");
  return mode == "auto" ? ToolChoice::Auto : mode == "none" ? ToolChoice::None : ToolChoice::Required;
}

void parse_allowed_tools(const Fields& allowed, ToolUse& use) {
  use.choice = parse_mode(allowed, "mode");
  allowed.require("tools");
  allowed.each("tools", [&](const Fields& reference) {
    if (names_a_tool(reference)) use.allowed.push_back(qualified_name(details_of(reference)));
  });
  if (!use.allowed.empty()) return;
  if (use.choice == ToolChoice::Required) refuse_field(allowed.path_of("tools"), "names no function to call");
  use.choice = ToolChoice::None;
}

}  // namespace

ToolUse parse_tool_use(const Fields& body) {
  ToolUse use{.parallel = body.boolean("parallel_tool_calls").value_or(true)};
  if (const json::value* value = body.find("tool_choice"); value == nullptr || value->is_string()) {
    use.choice = parse_mode(body, "tool_choice");
    return use;
  }
  const Fields choice = body.required_object("tool_choice");
  const std::string_view type = choice.required_string("type");
  if (type == "allowed_tools") {
    parse_allowed_tools(details_of(choice), use);
    return use;
  }
  if (!names_a_tool(choice)) refuse_unsupported(choice.path_of("type"), fmt::format("the type {}", quote(type)));
  // To name a tool asks for exactly one call.
  return {.choice = ToolChoice::Required, .allowed = {qualified_name(details_of(choice))}, .parallel = false};
}

std::string qualified_name(std::string_view space, std::string_view name) {
  return fmt::format("{}{}{}", space, space.empty() || space.ends_with("__") ? "" : "__", name);
}

std::string qualified_name(const Fields& reference) {
  return qualified_name(reference.string("namespace").value_or(""), reference.required_string("name"));
}

}  // namespace tickwise::server::openai
