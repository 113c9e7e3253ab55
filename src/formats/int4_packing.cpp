#include "formats/int4_packing.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/error.h"
#include "formats/fields.h"

namespace tickwise {
namespace {

// Tools have written these in either case.
std::string lower_text(const Fields& fields, std::string_view key, std::string_view otherwise) {
  std::string text(fields.text(key).value_or(otherwise));
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

Int4Packing::Method gptq_method(const Fields& fields) {
  const std::string format = lower_text(fields, "checkpoint_format", lower_text(fields, "format", "gptq"));
  if (fields.flag("is_marlin_format").value_or(false)) refuse("GPTQ in the format 'marlin' is not supported");
  if (format != "gptq" && format != "gptq_v2") {
    refuse("GPTQ in the format {} is not supported (supported: gptq, gptq_v2)", quote(format));
  }
  return format == "gptq" ? Int4Packing::Method::Gptq : Int4Packing::Method::GptqV2;
}

Int4Packing::Method awq_method(const Fields& fields) {
  const std::string version = lower_text(fields, "version", lower_text(fields, "format", "gemm"));
  if (version != "gemm") refuse("AWQ in the version {} is not supported (supported: gemm)", quote(version));
  if (lower_text(fields, "backend", "") == "llm-awq") refuse("AWQ for the back end 'llm-awq' is not supported");
  if (!fields.flag("zero_point").value_or(true)) refuse("AWQ without zero points is not supported");
  return Int4Packing::Method::Awq;
}

}  // namespace

std::optional<Int4Packing> read_int4_packing(const Fields& config) {
  const std::optional<Fields> fields = config.object("quantization_config");
  if (!fields) return std::nullopt;
  const std::string method = lower_text(*fields, "quant_method", "an unnamed method");
  if (method == "mxfp4") return std::nullopt;
  if (method != "gptq" && method != "awq") {
    refuse(
        "weights quantised with {} are not supported (supported: gptq, awq, mxfp4); use the float model with "
        "--quantize, or a GGUF file",
        quote(method));
  }
  if (const int bits = fields->integer("bits", 1, 64).value_or(4); bits != 4) {
    refuse("weights quantised with {} to {} bits are not supported (supported: 4 bits)", quote(method), bits);
  }
  const int group = fields->integer("group_size", -1, 1 << 24).value_or(128);
  if (group != -1 && (group == 0 || group % 32 != 0)) {
    refuse("{} is {}, which is not supported (supported: multiples of 32, and -1)", fields->name("group_size"), group);
  }
  return Int4Packing{method == "gptq" ? gptq_method(*fields) : awq_method(*fields), std::max(group, 0),
                     method == "gptq" && fields->flag("desc_act").value_or(false)};
}

}  // namespace tickwise
