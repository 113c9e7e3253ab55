#include "server/route.h"

#include <algorithm>
#include <vector>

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

std::string Call::model(std::string_view requested, Task task) const {
  std::vector<ModelInfo> models = engine->models();
  if (key.may_use(requested) && std::ranges::count(models, requested, &ModelInfo::name) > 0) return model(requested);
  // The task of a model that is not loaded is not known, so that one may be meant too.
  std::erase_if(models, [&](const ModelInfo& other) { return other.loaded && other.task != task; });
  const bool one_fits = models.size() == 1 && models.front().loaded && key.may_use(models.front().name);
  return one_fits ? models.front().name : model(requested);
}

std::unique_ptr<http::Answer> Call::generate(Request request, std::unique_ptr<AnswerWriter> writer) const {
  timeline->set_stream(writer->streams());
  return answer_with(engine->submit(std::move(request)), std::move(writer), timeline, wake);
}

void refuse_unknown_model(std::string_view name) {
  throw Error(Status::InvalidArgument, fmt::format("model: there is no model {}; see /v1/models", quote(name)), "model",
              "model_not_found");
}

}  // namespace tickwise::server
