#include "server/sampling_fields.h"

#include <charconv>
#include <cmath>

#include "base/error.h"

namespace tickwise::server {
namespace {

std::map<Token, float> parse_logit_bias(const json::value& value) {
  std::map<Token, float> bias;
  for (const auto& entry : as_object(value, "logit_bias")) {
    const std::string_view key = entry.key();
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || token < 0) {
      refuse_field("logit_bias", "the key {} is not a token id", quote(key));
    }
    bias[token] = as_number(entry.value(), "logit_bias");
  }
  return bias;
}

std::uint64_t parse_seed(const json::value& value) {
  json::error_code error;
  if (value.is_uint64()) return value.get_uint64();
  if (value.is_int64()) return value.get_int64();
  const auto seed = value.to_number<double>(error);
  if (error || !(std::abs(seed) < 0x1p63) || seed != std::floor(seed)) {
    refuse_field("seed", "expected an integer of at most 64 bits");
  }
  return static_cast<std::int64_t>(seed);
}

}  // namespace

Sampling parse_sampling(const Fields& body) {
  Sampling sampling{.temperature = body.number("temperature"),
                    .top_k = body.integer("top_k"),
                    .top_p = body.number("top_p"),
                    .min_p = body.number("min_p"),
                    .typical_p = body.number("typical_p"),
                    .repetition_penalty = body.number("repetition_penalty"),
                    .presence_penalty = body.number("presence_penalty"),
                    .frequency_penalty = body.number("frequency_penalty"),
                    .top_n_sigma = body.number("top_n_sigma"),
                    .dry_multiplier = body.number("dry_multiplier"),
                    .dry_base = body.number("dry_base"),
                    .dry_allowed_length = body.integer("dry_allowed_length"),
                    .dry_penalty_last_n = body.integer("dry_penalty_last_n"),
                    .xtc_probability = body.number("xtc_probability"),
                    .xtc_threshold = body.number("xtc_threshold"),
                    .mirostat = body.integer("mirostat"),
                    .mirostat_tau = body.number("mirostat_tau"),
                    .mirostat_eta = body.number("mirostat_eta")};
  if (const json::value* breakers = body.find("dry_sequence_breakers")) {
    std::vector<std::string>& strings = sampling.dry_sequence_breakers.emplace();
    for (const json::value& item : as_array(*breakers, "dry_sequence_breakers")) {
      strings.emplace_back(as_string(item, "dry_sequence_breakers"));
    }
  }
  if (const json::value* bias = body.find("logit_bias")) sampling.logit_bias = parse_logit_bias(*bias);
  if (const json::value* seed = body.find("seed")) sampling.seed = parse_seed(*seed);
  return sampling;
}

}  // namespace tickwise::server
