#pragma once

#include <span>

#include "text/chat/traits.h"
#include "text/chat/turns.h"
#include "text/jinja/value.h"

namespace tickwise {

// The variables that transformers passes to a template, but for the special tokens. All of the chat's strings are
// marked as the request's. `turns` are made of its messages.
jinja::Dict template_variables(const Chat& chat, std::span<const Turn> turns, const TemplateTraits& traits);

}  // namespace tickwise
