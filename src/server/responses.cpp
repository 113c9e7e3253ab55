#include "server/responses.h"

#include <boost/json/serialize.hpp>

#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"

namespace tickwise::server {
namespace {

int http_status(const Error& error) {
  switch (error.status()) {
    case Status::InvalidArgument:
      return error.code() == "model_not_found" ? 404 : 400;
    case Status::Unauthenticated:
      return 401;
    case Status::ResourceExhausted:
      return 429;
    case Status::Unimplemented:
      return 501;
    case Status::Cancelled:  // Not by the client, which would not be here to read it.
    case Status::Unavailable:
      return 503;
    case Status::DeadlineExceeded:
      return 504;
    case Status::Ok:
    case Status::Unknown:
      break;
  }
  return 500;
}

Status outcome_of(const http::Refusal& refusal) {
  if (refusal.status == 401) return Status::Unauthenticated;
  if (refusal.status == 408) return Status::DeadlineExceeded;
  if (refusal.status == 429) return Status::ResourceExhausted;
  return refusal.status == 503 ? Status::Unavailable : Status::InvalidArgument;
}

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

const Receipt* finish(telemetry::Timeline* timeline, Status outcome, std::string_view code) {
  return timeline != nullptr ? &timeline->finish(outcome, code) : nullptr;
}

// `receipt` may be null.
http::Response spell_error(const http::Refusal& refusal, std::string_view field, const Receipt* receipt,
                           ErrorFormat format) {
  http::Response response = json_response(
      fmt::format("{{{}{}}}", format(refusal, field), receipt != nullptr ? stats_field(*receipt) : ""), refusal.status);
  if (refusal.status == 401) response.headers.push_back({"WWW-Authenticate", "Bearer"});
  if (refusal.status == 429 || refusal.status == 503) {
    response.headers.push_back({"Retry-After", std::to_string(refusal.retry_seconds)});
  }
  if (receipt == nullptr) return response;
  return with_timing(std::move(response), *receipt);
}

}  // namespace

Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  return {Status::Unknown, fmt::format("internal error: {}", exception.what())};
}

std::string openai_error(const http::Refusal& refusal, std::string_view field) {
  return fmt::format(R"("error":{{"message":{},"type":"{}","param":{},"code":{}}})", json_string(refusal.message),
                     error_type(refusal.status), string_or_null(field), string_or_null(refusal.code));
}

http::Response error_response(const http::Refusal& refusal, telemetry::Timeline* timeline, ErrorFormat format) {
  return spell_error(refusal, {}, finish(timeline, outcome_of(refusal), refusal.code), format);
}

http::Response error_response(const Error& error, telemetry::Timeline* timeline, ErrorFormat format) {
  const int status = http_status(error);
  if (status == 500) write_log(LogLevel::Error, "a request failed: {}", error.what());
  const std::string code = error.code().empty() ? http::lower_case(status_name(error.status())) : error.code();
  return spell_error({status, code, error.what()}, error.field(), finish(timeline, error.status(), error.code()),
                     format);
}

std::string stats_field(const Receipt& receipt) {
  return R"(,"stats":)" + to_json(receipt);
}

std::string truncation_field(const Usage& usage) {
  return usage.truncated_tokens > 0 ? fmt::format(R"(,"truncated_tokens":{})", usage.truncated_tokens) : "";
}

void add_request_id(http::Response& response, const Receipt& receipt) {
  response.headers.push_back(
      {"X-Request-Id", receipt.client_request_id.empty() ? receipt.id : receipt.client_request_id});
  response.headers.push_back({"Request-Id", receipt.id});
}

http::Response with_timing(http::Response response, const Receipt& receipt) {
  add_request_id(response, receipt);
  response.headers.push_back({"Server-Timing", to_server_timing(receipt)});
  return response;
}

std::string json_string(std::string_view text) {
  return json::serialize(json::string_view(repair_utf8(text)));
}

std::string string_or_null(std::string_view text) {
  return text.empty() ? "null" : json_string(text);
}

void append_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

http::Response json_response(std::string body, int status) {
  return {status, {{"Content-Type", "application/json"}}, std::move(body)};
}

}  // namespace tickwise::server
