#include "server/rerank_request.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server {
namespace {

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"max_chunks_per_doc"},
    {"rank_fields", {R"(["text"])", "[]"}},
    {"truncate_prompt_tokens"},
});

std::string parse_text(const json::value& value, const std::string& path) {
  if (!value.is_object()) return std::string(as_string(value, path));
  const Fields fields(value, path);
  return std::string(as_string(fields.require("text"), fields.path_of("text")));
}

}  // namespace

ParsedRerankRequest parse_rerank_request(const Fields& body) {
  refuse_any_of(kUnsupported, body);
  RerankRequest request;
  parse_common_fields(body, request);
  request.query = parse_text(body.require("query"), "query");
  for (const json::value& item : as_array(body.require("documents"), "documents")) {
    request.documents.push_back(parse_text(item, fmt::format("documents[{}]", request.documents.size())));
  }
  request.top_n = body.integer(body.find("top_n") != nullptr ? "top_n" : "top_k", 1);
  request.truncate = request.truncate || body.boolean("truncation").value_or(false);
  request.instruction = body.string("instruction").value_or("");
  return {std::move(request), body.boolean("return_documents"), body.integer("max_tokens_per_doc", 1)};
}

}  // namespace tickwise::server
