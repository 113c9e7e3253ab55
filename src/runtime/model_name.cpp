#include "runtime/model_name.h"

#include <filesystem>

#include "base/utf8.h"

namespace tickwise {

std::string model_name(const ModelOptions& options) {
  if (!options.alias.empty()) return printable(options.alias);
  const std::string& source = options.source;
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored) && !source.ends_with(".gguf") && !source.starts_with('/')) {
    return printable(source);
  }
  const std::filesystem::path path = std::filesystem::absolute(source).lexically_normal();
  if (path.extension() != ".gguf")
    return printable((path.has_filename() ? path : path.parent_path()).filename().string());
  std::string name = path.stem();
  constexpr std::size_t kPartSuffix = std::string_view("-00001-of-00002").size();
  if (name.size() > kPartSuffix && name[name.size() - kPartSuffix] == '-' && name.rfind("-of-") == name.size() - 9) {
    name.resize(name.size() - kPartSuffix);
  }
  return printable(name);
}

}  // namespace tickwise
