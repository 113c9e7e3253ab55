#pragma once

#include <string_view>

#include "tickwise/chat.h"

// Ways to rewrite a chat for a template that cannot take its turns, tools, calls or results as they are.
namespace tickwise {

// At least "{}".
std::string_view arguments_of(const ToolCall& call);

// A message with several calls becomes one for each, followed by its result.
void split_parallel_calls(Chat& chat);

// What the user or the system says right after a result becomes part of that result.
void join_remarks_to_results(Chat& chat);

// Whether a message follows one of the user's or the assistant's without the other taking a turn.
bool has_repeated_speaker(const Chat& chat);

// Each such message becomes part of the one before it.
void join_repeated_speakers(Chat& chat);

// The schema becomes part of the description.
void describe_schema_as_text(Tool& tool);

// Calls become part of the assistant's text, in the generic syntax, and results become the user's text.
void write_history_as_text(Chat& chat);

// The tools become part of the system prompt, with the generic syntax explained.
void describe_tools_as_text(Chat& chat);

}  // namespace tickwise
