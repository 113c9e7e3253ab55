#include "server/openai/completion_route.h"

#include "server/openai/completion_request.h"
#include "server/openai/completion_writer.h"

namespace tickwise::server::openai {

Reply completions(const Call& call) {
  ParsedRequest parsed = parse_completion_request(Fields(parse_body(call.body)));
  Request& request = parsed.request;
  call.address(request, Task::Generate);
  auto writer = make_completion_writer({request.n, request.logprobs.has_value(), parsed.stream, parsed.include_usage},
                                       call.timeline->id(), request.model);
  return call.generate(std::move(request), std::move(writer));
}

}  // namespace tickwise::server::openai
