#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/fields.h"
#include "tickwise/request.h"

// What a request to generate has in every dialect.
namespace tickwise::server {

struct ParsedRequest {
  Request request;
  bool stream = false;
  bool include_usage = false;
};

// The model, the sampling, `stream`, and the fields that are Tickwise's own, such as `priority` and `regex`.
ParsedRequest parse_generation_fields(const Fields& body);

// A string or an array of strings. Empty ones are dropped.
std::vector<std::string> parse_stop(const Fields& body, std::string_view name);

// Each refuses a second constraint.
void constrain_to_schema(Request& request, const Fields& holder, std::string_view name);
void constrain_to_any_object(Request& request, std::string field);

// The request computes its prompt, which stays in the cache, and generates nothing.
void only_warm_cache(Request& request);

}  // namespace tickwise::server
