#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "tickwise/chat.h"

namespace tickwise {

// Whose text a prompt must show. Templates may drop other text on purpose, such as old reasoning.
enum class Needed { SystemAndResults, AllButAssistant };

// A chat of the same shape whose contents can be recognised in the output, and which holds no message's text.
Chat probe_of(const Chat& chat);

// The first needed message that the probe's prompt lacks.
std::optional<std::size_t> first_dropped(const Chat& chat, std::string_view probe_output, Needed needed);

}  // namespace tickwise
