#include "server/openai/embeddings.h"

#include <fmt/compile.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server::openai {
namespace {

// From other servers' extensions of the dialect.
constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"add_special_tokens", {"true"}},
    {"embd_normalize", {"2"}},
    {"embed_dtype", {R"("float32")"}},
    {"messages"},
    {"truncate_prompt_tokens"},
});

// Of one part of the response. A multiple of three, so that the parts' base64 joins without padding.
constexpr std::size_t kValuesPerPart = 3 * 1024;

EmbeddingInput parse_input(const json::value& value, const std::string& path, bool allow_token_ids) {
  if (!value.is_array()) return std::string(as_string(value, path));
  const json::array& ids = value.get_array();
  if (!ids.empty() && !ids.front().is_number()) refuse_field(path, "expected a string, not an array");
  if (allow_token_ids) return as_tokens(value, path);
  throw Error(Status::InvalidArgument,
              "input: token ids are refused, because clients make them with OpenAI's tokenizer and not the model's. "
              "Send text: in LangChain, set check_embedding_ctx_length=False. For the model's own ids, start the "
              "server with --embed-token-ids",
              "input", "token_ids_not_allowed");
}

std::vector<EmbeddingInput> parse_inputs(const json::value& value, bool allow_token_ids) {
  const json::array* batch = value.if_array();
  if (batch == nullptr || (!batch->empty() && batch->front().is_number())) {
    return {parse_input(value, "input", allow_token_ids)};
  }
  std::vector<EmbeddingInput> inputs;
  for (const json::value& item : *batch) {
    inputs.push_back(parse_input(item, fmt::format("input[{}]", inputs.size()), allow_token_ids));
  }
  return inputs;
}

Encoding parse_encoding(std::string_view name) {
  if (name == "float") return Encoding::Float;
  if (name != "base64") refuse_field("encoding_format", "must be float or base64, not {}", quote(name));
  return Encoding::Base64;
}

void append_base64(std::span<const float> values, std::string& body) {
  static_assert(std::endian::native == std::endian::little);
  std::array<unsigned char, kValuesPerPart * sizeof(float) / 3 * 4 + 1> letters;
  const int count = EVP_EncodeBlock(letters.data(), reinterpret_cast<const unsigned char*>(values.data()),
                                    static_cast<int>(values.size_bytes()));
  body.append(reinterpret_cast<const char*>(letters.data()), count);
}

class EmbeddingWriter final : public BatchWriter {
 public:
  explicit EmbeddingWriter(Encoding encoding) : encoding_(encoding) {}

  bool write_part(const Event& answer, std::string& body) override {
    const auto& embeddings = std::get<Embeddings>(answer);
    const std::span<const float> vector = embeddings.vectors.at(input_);
    const bool base64 = encoding_ == Encoding::Base64;
    const bool nested = embeddings.pooling == Pooling::None;
    if (written_ == 0) {
      body += input_ == 0 ? opening(embeddings) : ",";
      body += fmt::format(R"({{"object":"embedding","index":{},"embedding":)", input_);
      body += base64 ? "\"" : nested ? "[[" : "[";
    }
    const std::span<const float> part = vector.subspan(written_, std::min(kValuesPerPart, vector.size() - written_));
    base64 ? append_base64(part, body) : append_numbers(part, embeddings.dimensions, body);
    written_ += part.size();
    if (written_ < vector.size()) return true;

    body += base64 ? "\"}" : nested ? "]]}" : "]}";
    written_ = 0;
    if (++input_ < embeddings.vectors.size()) return true;
    body += ']';
    return false;
  }

 private:
  static std::string opening(const Embeddings& embeddings) {
    return fmt::format(R"(,"object":"list","pooling":"{}","normalized":{},"dimensions":{},"data":[)",
                       name_of(embeddings.pooling), embeddings.normalized, embeddings.dimensions);
  }

  // The shortest digits that read back as the same float. Without pooling, each token's values are a list.
  void append_numbers(std::span<const float> part, int dimensions, std::string& body) const {
    std::array<char, 32> digits;
    std::size_t index = written_;
    for (const float value : part) {
      if (index > 0) body += index % dimensions == 0 ? "],[" : ",";
      body.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value));
      ++index;
    }
  }

  Encoding encoding_;
  std::size_t input_ = 0;
  std::size_t written_ = 0;  // Values of that input.
};

}  // namespace

ParsedEmbeddingRequest parse_embedding_request(const Fields& body, bool allow_token_ids) {
  refuse_any_of(kUnsupported, body);
  ParsedEmbeddingRequest parsed;
  parse_common_fields(body, parsed.request);
  parsed.request.inputs = parse_inputs(body.require("input"), allow_token_ids);
  parsed.request.dimensions = body.integer("dimensions", 1);
  parsed.request.normalize = body.boolean("normalize").value_or(true);
  parsed.encoding = parse_encoding(body.string("encoding_format").value_or("float"));
  return parsed;
}

std::unique_ptr<BatchWriter> make_embedding_writer(Encoding encoding) {
  return std::make_unique<EmbeddingWriter>(encoding);
}

}  // namespace tickwise::server::openai
