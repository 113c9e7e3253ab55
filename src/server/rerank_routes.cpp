#include <array>
#include <utility>

#include "base/error.h"
#include "server/batch_answer.h"
#include "server/common_fields.h"
#include "server/rerank_request.h"
#include "server/responses.h"
#include "server/route.h"

// Reranking has no standard. One request takes Cohere's, Jina's and Voyage's fields, and one response suits them all.
namespace tickwise::server {
namespace {

// LangChain always sends Cohere's limit. From the model's own upwards, it means the same as `truncate`.
void apply_document_limit(int tokens, const Engine& engine, RerankRequest& request) {
  for (const ModelInfo& model : engine.models()) {
    if (model.name != request.model || tokens >= model.max_context) continue;
    refuse_unsupported("max_tokens_per_doc", fmt::format("a value under the model's limit of {}", model.max_context));
  }
  request.truncate = true;
}

// The ranking twice: as `results` for Cohere's and Jina's clients, and as `data` for Voyage's.
class RankingWriter final : public BatchWriter {
 public:
  // Unless the request says, `results` has the documents and `data` does not, as at Jina and at Voyage.
  explicit RankingWriter(const ParsedRerankRequest& parsed) : in_data_(parsed.return_documents.value_or(false)) {
    if (parsed.return_documents.value_or(true)) documents_ = parsed.request.documents;
  }

  bool write_part(const Event& answer, std::string& body) override {
    const std::vector<RankedDocument>& ranked = std::get<Ranking>(answer).documents;
    const bool is_data = written_ >= ranked.size();
    const std::size_t rank = is_data ? written_ - ranked.size() : written_;
    const RankedDocument& document = ranked.at(rank);
    body += rank > 0 ? "," : is_data ? R"(],"data":[)" : R"(,"object":"list","results":[)";
    body +=
        fmt::format(R"({{"index":{},"relevance_score":{},"logit":{})", document.index, document.score, document.logit);
    if (is_data ? in_data_ : !documents_.empty()) {
      const std::string text = json_string(documents_[document.index]);
      body += is_data ? R"(,"document":)" + text : R"(,"document":{"text":)" + text + "}";
    }
    const bool more = ++written_ < 2 * ranked.size();
    body += more ? "}" : "}]";
    return more;
  }

 private:
  bool in_data_;
  std::vector<std::string> documents_;  // Empty if none is returned.
  std::size_t written_ = 0;
};

Reply rerank(const Call& call) {
  ParsedRerankRequest parsed = parse_rerank_request(Fields(call.parse_request()));
  call.address(parsed.request, Task::Rerank);
  if (parsed.max_tokens_per_doc) apply_document_limit(*parsed.max_tokens_per_doc, *call.engine, parsed.request);
  auto writer = std::make_unique<RankingWriter>(parsed);
  return answer_with(call.engine->rerank(std::move(parsed.request)), std::move(writer), call.timeline, call.wake);
}

constexpr auto kRerankRoutes = std::to_array<Route>({
    {"POST", "/v1/rerank", Access::Metered, rerank, Pace::Normal, RequestType::Rerank},
    {"POST", "/v2/rerank", Access::Metered, rerank, Pace::Normal, RequestType::Rerank},
    {"POST", "/rerank", Access::Metered, rerank, Pace::Normal, RequestType::Rerank},
});

}  // namespace

std::span<const Route> rerank_routes() {
  return kRerankRoutes;
}

}  // namespace tickwise::server
