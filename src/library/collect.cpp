#include "tickwise/collect.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace tickwise {
namespace {

template <class Item>
Item& grown_to(std::vector<Item>& items, int index) {
  if (index >= std::ssize(items)) items.resize(index + 1);
  return items[index];
}

struct Joiner {
  void operator()(Delta& delta) const {
    Result::Choice& choice = grown_to(result.choices, delta.choice);
    choice.text += delta.text;
    choice.reasoning += delta.reasoning;
    for (const ToolCallDelta& piece : delta.tool_calls) {
      ToolCall& call = grown_to(choice.tool_calls, piece.index);
      call.id += piece.id;
      call.name += piece.name;
      call.arguments += piece.arguments;
    }
    std::ranges::copy(delta.tokens, std::back_inserter(choice.tokens));
    std::ranges::move(delta.logprobs, std::back_inserter(choice.logprobs));
    if (delta.finish_reason) choice.finish_reason = *delta.finish_reason;
    choice.stop_string = std::move(delta.stop_string);
  }
  void operator()(Echo& echo) const { result.echo = std::move(echo); }
  void operator()(Embeddings& embeddings) const { result.embeddings = std::move(embeddings); }
  void operator()(Ranking& ranking) const { result.ranking = std::move(ranking); }
  void operator()(Final& final) const { static_cast<Final&>(result) = std::move(final); }

  Result& result;
};

}  // namespace

Result collect(Generation& generation) {
  std::optional<Event> event = generation.next();
  if (!event) refuse("the generation has already been read to its end");
  Result result;
  for (; event; event = generation.next()) std::visit(Joiner{result}, *event);
  return result;
}

}  // namespace tickwise
