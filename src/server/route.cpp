#include "server/route.h"

#include "base/error.h"

namespace tickwise::server {

std::string Call::model(std::string_view requested) const {
  if (!key.models) return engine->resolve(requested);
  try {
    if (std::string name = engine->resolve(requested); key.may_use(name)) return name;
  } catch (const Error& error) {
    // The engine's message may list the other models.
    if (error.status() != Status::InvalidArgument) throw;
  }
  refuse_unknown_model(requested);
}

void refuse_unknown_model(std::string_view name) {
  throw Error(Status::InvalidArgument, fmt::format("model: there is no model {}; see /v1/models", quote(name)), "model",
              "model_not_found");
}

}  // namespace tickwise::server
