#pragma once

#include "tickwise/chat.h"

namespace tickwise {

// Refuses what no template could take, and names the field. Calls and results in the history may be anything.
void check_chat(const Chat& chat);

}  // namespace tickwise
