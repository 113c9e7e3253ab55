#include "cli/embed_input.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <filesystem>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace tickwise::cli {
namespace {

using Format = EmbedOptions::Format;

std::string_view without_indent(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
}

Format format_by_name(const EmbedOptions& options) {
  if (options.format != Format::Auto) return options.format;
  const std::filesystem::path extension = std::filesystem::path(options.file).extension();
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json" ? Format::JsonLines : Format::Auto;
}

// Broken JSON and one big JSON array count too: they should be reported, not embedded with their punctuation.
Format format_by_first_line(std::string_view line) {
  const bool is_json = line.starts_with('{') || line == "[" || line.starts_with("[{") || line.starts_with("[\"");
  return is_json ? Format::JsonLines : Format::Lines;
}

std::string text_of(const json::value& value, std::string_view field) {
  if (value.is_string()) return std::string(value.get_string());
  if (!value.is_object()) refuse("expected a JSON object or string; each line must hold one");
  const json::value* text = value.get_object().if_contains(field);
  if (text == nullptr) refuse("there is no field {}; --field names another", quote(field));
  if (!text->is_string()) refuse("the field {} is not a string", quote(field));
  return std::string(text->get_string());
}

}  // namespace

EmbedInput::EmbedInput(const EmbedOptions& options)
    : lines_(options.file),
      format_(format_by_name(options)),
      format_is_given_(format_ != Format::Auto),
      field_(options.field) {}

std::optional<EmbedRecord> EmbedInput::next(bool may_wait) {
  while (const std::optional<LineReader::Line> line = lines_.next(may_wait)) {
    const std::string_view content = without_indent(line->bytes);
    if (content.empty() && !line->too_long) continue;
    if (format_ == Format::Auto && !line->too_long) format_ = format_by_first_line(content);
    EmbedRecord record{.line = line->number};
    try {
      read_text(*line, record);
    } catch (const Error& error) {
      record.error = error.what();
    }
    if (record.echo.empty()) record.echo = json::serialize(json::string_view(repair_utf8(line->bytes)));
    return record;
  }
  return std::nullopt;
}

void EmbedInput::read_text(const LineReader::Line& line, EmbedRecord& record) const {
  require_text(line);
  if (format_ == Format::Lines) {
    // As in JSON Lines under a comment, whose punctuation would be embedded.
    if (!format_is_given_ && without_indent(line.bytes).starts_with("{\"")) {
      refuse("it looks like JSON, but the first line is plain text; choose --format lines or --format jsonl");
    }
    record.text = line.bytes;
    return;
  }
  const json::value value =
      parse_json_line(line.bytes, "each line must be a whole JSON object, or plain text with --format lines");
  record.echo = line.bytes;
  record.text = text_of(value, field_);
}

}  // namespace tickwise::cli
