#include "program/backend_options.h"

#include <algorithm>

#include "base/ids.h"
#include "base/memory.h"

namespace tickwise {

int ring_pages(const KvState& state, const BackendOptions& options) {
  if (state.window == 0) return 0;
  // A step writes all of its positions before its first query reads, and both ends may lie inside a page.
  const std::int64_t positions = std::int64_t{state.window} + std::max(options.max_tokens, options.max_tentative);
  const std::int64_t pages = divide_up<std::int64_t>(positions, kPageTokens) + 1;
  return 2 * pages * kPageTokens <= options.max_context ? static_cast<int>(pages) : 0;
}

bool needs_state_slots(const Program& program, const BackendOptions& options) {
  return program.is_recurrent() ||
         std::ranges::any_of(program.states, [&](const KvState& state) { return ring_pages(state, options) > 0; });
}

}  // namespace tickwise
