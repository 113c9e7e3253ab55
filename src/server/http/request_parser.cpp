#include "server/http/request_parser.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <limits>

#include "base/error.h"
#include "base/units.h"

namespace tickwise::http {
namespace {

namespace beast = boost::beast;
using ErrorCode = beast::error_code;

}  // namespace

class RequestParser::Beast final : public beast::http::basic_parser<true> {
 public:
  Beast(const Limits& limits, std::shared_ptr<Body::Total> total)
      : body(std::make_shared<Body>(total)), limits_(limits), total_(std::move(total)) {
    header_limit(limits.header_bytes);
    body_limit(std::numeric_limits<std::uint64_t>::max());  // Checked here, with a better message.
  }

  Progress parse(std::string& input) {
    std::size_t used = 0;
    const Progress progress = advance(input, used);
    input.erase(0, used);
    return progress;
  }

  RequestHead head;
  int version = 11;
  std::shared_ptr<Body> body;
  std::optional<Refusal> refusal;

 private:
  Progress advance(std::string_view input, std::size_t& used) {
    while (!is_done() && used < input.size()) {
      const bool in_head = !is_header_done();
      ErrorCode error;
      const std::size_t count = put(boost::asio::const_buffer(input.data() + used, input.size() - used), error);
      used += count;
      if (in_head) head_bytes_ += count;
      const bool starved = error == beast::http::error::need_more;
      // Beast bounds neither the sum of the first line and the fields, nor a chunk's size line, nor the trailers.
      const std::size_t held = (in_head ? head_bytes_ : 0) + (starved ? input.size() - used : 0);
      if (error == beast::http::error::header_limit || held > limits_.header_bytes) {
        reject(431, "headers_too_large",
               fmt::format("the headers exceed the limit of {} (--max-header)", format_size(limits_.header_bytes)));
      } else if (error && !starved) {
        reject(400, "malformed_http", fmt::format("malformed HTTP request: {}", error.message()));
      } else if (in_head && is_header_done()) {
        check_head();
      }
      if (refusal) return Progress::Refused;
      if (in_head && is_header_done()) return Progress::HeadDone;
      if (starved) break;
    }
    return is_done() ? Progress::Done : Progress::NeedMore;
  }

  void reject(int status, std::string code, std::string message) {
    if (!refusal) refusal = Refusal{status, std::move(code), std::move(message)};
  }

  void check_head() {
    const auto count = [&](std::string_view name) { return std::ranges::count(head.headers, name, &Header::name); };
    if (count("host") > 1 || (version == 11 && count("host") == 0)) {
      reject(400, "malformed_http", "an HTTP/1.1 request needs exactly one Host header");
    }
    // A proxy in front of us might disagree about where such a body ends.
    if (const auto coding = head.header("transfer-encoding");
        coding && (lower_case(*coding) != "chunked" || count("transfer-encoding") > 1 || version != 11)) {
      reject(400, "malformed_http", fmt::format("Transfer-Encoding {} is not supported here", quote(*coding)));
    }
    if (const auto coding = head.header("content-encoding"); coding && lower_case(*coding) != "identity") {
      reject(415, "unsupported_encoding", fmt::format("Content-Encoding {} is not supported", quote(*coding)));
    }
    if (const auto length = content_length()) check_body_size(*length);
    if (!target_host_.empty()) head.headers.insert(head.headers.begin(), {"host", target_host_});
  }

  void check_body_size(std::uint64_t more) {
    if (more > limits_.body_bytes - body->bytes().size()) {
      reject(413, "body_too_large",
             fmt::format("the request body exceeds the limit of {} (--max-body)", format_size(limits_.body_bytes)));
    } else if (*total_ + more > limits_.total_body_bytes) {
      reject(429, "too_many_body_bytes",
             fmt::format("the request bodies in progress exceed the limit of {} (--max-total-body)",
                         format_size(limits_.total_body_bytes)));
    }
  }

  void on_request_impl(beast::http::verb, beast::string_view method, beast::string_view full_target, int http_version,
                       ErrorCode&) override {
    head.method = std::string_view(method);
    version = http_version;
    std::string_view target = full_target;
    // The absolute form, in which the target's host replaces the Host header.
    if (target.starts_with("http://") || target.starts_with("https://")) {
      target.remove_prefix(target.find("//") + 2);
      target_host_ = target.substr(0, target.find_first_of("/?"));
      target.remove_prefix(target_host_.size());
    }
    const std::size_t mark = target.find('?');
    head.path = percent_decode(target.substr(0, mark));
    if (mark != std::string_view::npos) head.query = target.substr(mark + 1);
  }

  void on_field_impl(beast::http::field, beast::string_view name, beast::string_view value, ErrorCode&) override {
    if (!fields_done_) head.headers.push_back({lower_case(name), std::string(value)});
  }

  void on_header_impl(ErrorCode&) override { fields_done_ = true; }

  std::size_t on_body_impl(beast::string_view bytes, ErrorCode&) override {
    check_body_size(bytes.size());
    if (!refusal) body->append(bytes);
    return bytes.size();
  }

  void on_chunk_header_impl(std::uint64_t size, beast::string_view, ErrorCode&) override { check_body_size(size); }

  std::size_t on_chunk_body_impl(std::uint64_t, beast::string_view bytes, ErrorCode& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, beast::string_view, int, ErrorCode&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}

  Limits limits_;
  std::shared_ptr<Body::Total> total_;
  std::size_t head_bytes_ = 0;
  bool fields_done_ = false;  // Trailers must not pass for headers.
  std::string target_host_;
};

RequestParser::RequestParser(const Limits& limits, std::shared_ptr<Body::Total> total_body_bytes)
    : beast_(std::make_unique<Beast>(limits, std::move(total_body_bytes))) {}

RequestParser::~RequestParser() = default;

RequestParser::Progress RequestParser::parse(std::string& input) {
  return beast_->parse(input);
}

const RequestHead& RequestParser::head() const {
  return beast_->head;
}

bool RequestParser::body_is_complete() const {
  return beast_->is_done();
}

bool RequestParser::is_http_1_0() const {
  return beast_->version == 10;
}

bool RequestParser::keep_alive() const {
  return beast_->is_header_done() && beast_->keep_alive();
}

bool RequestParser::expects_continue() const {
  return !is_http_1_0() && lower_case(head().header("expect").value_or("")) == "100-continue";
}

std::shared_ptr<const Body> RequestParser::take_body() {
  return std::move(beast_->body);
}

const Refusal& RequestParser::refusal() const {
  return *beast_->refusal;
}

}  // namespace tickwise::http
