// Where a model's files keep the chat template.

#include "base/error.h"
#include "base/files.h"
#include "text/chat_template.h"

namespace tickwise {
namespace {

const json::string* string_field(const json::value& value, std::string_view key) {
  const json::value* field = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return field != nullptr ? field->if_string() : nullptr;
}

// The field is a template, or a list of templates with names.
std::optional<std::string> template_in(const json::object& object, std::string_view key,
                                       const std::filesystem::path& path) {
  const json::value* field = object.if_contains(key);
  if (field == nullptr || field->is_null()) return std::nullopt;
  if (field->is_string()) return std::string(field->get_string());
  if (!field->is_array()) refuse("{}: {} must be a string or a list of named templates", path.string(), key);
  const json::array& entries = field->get_array();
  for (const json::value& entry : entries) {
    const json::string* name = string_field(entry, "name");
    const json::string* source = string_field(entry, "template");
    if (name == nullptr || source == nullptr) {
      refuse("{}: each entry of {} needs the strings \"name\" and \"template\"", path.string(), key);
    }
    if (*name == "default" || entries.size() == 1) return std::string(*source);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_chat_template(const ModelFiles& files) {
  if (files.format == ModelFormat::Gguf) return template_in(files.metadata, "tokenizer.chat_template", files.path);
  if (const auto path = files.path / "chat_template.jinja"; is_present(path)) return read_text_file(path);
  for (const char* name : {"chat_template.json", "tokenizer_config.json"}) {
    const std::filesystem::path path = files.path / name;
    if (!is_present(path)) continue;
    if (auto source = template_in(read_json_file(path), "chat_template", path)) return source;
  }
  return std::nullopt;
}

}  // namespace tickwise
