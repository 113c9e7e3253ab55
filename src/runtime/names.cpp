#include <array>

#include "tickwise/options.h"

namespace tickwise {

std::string_view name_of(Task task) {
  constexpr std::array<std::string_view, 3> kNames = {"generate", "embed", "rerank"};
  return kNames.at(static_cast<std::size_t>(task));
}

std::string_view name_of(Pooling pooling) {
  constexpr std::array<std::string_view, 4> kNames = {"mean", "cls", "last", "none"};
  return kNames.at(static_cast<std::size_t>(pooling));
}

}  // namespace tickwise
