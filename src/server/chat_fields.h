#pragma once

#include <string>
#include <string_view>

#include "server/fields.h"
#include "tickwise/chat.h"

// What a conversation has in every dialect.
namespace tickwise::server {

// What becomes of images, audio and files, which no model here can read.
enum class Media { Refuse, Placeholder };

// The text of one part of a message's content.
using PartReader = std::string (*)(const Fields& part, Media media);
std::string read_part(const Fields& part, Media media);

// A string, or an array of parts, which are joined with line breaks. Empty if it is absent.
std::string read_content(const Fields& holder, std::string_view name, Media media, PartReader read = read_part);

void append_line(std::string& text, std::string_view line);

// The last message if it has this role, or else a new one: some dialects spread a turn over several items.
Message& turn_of(Chat& chat, std::string_view role);

// `schema` is the name of the member that has the parameters.
Tool parse_function(const Fields& function, std::string_view schema);

// Sets the effort and switches the thinking on, or with "none" off.
void parse_effort(const Fields& holder, std::string_view name, Reasoning& reasoning);

// Completes a chat whose messages came from the field `source`, with the fields that are Tickwise's own.
// They override what the dialect's own fields have set.
void finish_chat(const Fields& body, std::string_view source, Chat& chat);

}  // namespace tickwise::server
