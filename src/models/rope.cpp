#include "models/rope.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr double kDefaultBase = 10'000;
constexpr double kMinBase = 1.001;
constexpr double kMaxBase = 1e15;
constexpr double kMinFactor = 1e-3;
constexpr double kMaxFactor = 1e6;
constexpr double kMaxAmplitude = 100;
constexpr double kTurn = 2 * std::numbers::pi;

ScaledRope plain_rope(const ModelConfig& config, double base) {
  ScaledRope plain{.context = config.context};
  for (int i = 0; i < config.head_size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(config.head_size);
    plain.rope.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return plain;
}

void scale_linearly(Rope& rope, double factor) {
  for (float& frequency : rope.frequencies) frequency /= static_cast<float>(factor);
}

// `kept` is 1 for a pair that keeps its frequency and 0 for one that is slowed by the whole factor.
float blend(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

// Pairs that turn often within the original context are kept, those that turn seldom are slowed.
void scale_llama3(Rope& rope, const Fields& scaling, int original_context) {
  const double factor = scaling.required_number("factor", kMinFactor, kMaxFactor);
  const double few = scaling.required_number("low_freq_factor", kMinFactor, kMaxFactor);
  const double many = scaling.required_number("high_freq_factor", few, kMaxFactor);
  for (float& frequency : rope.frequencies) {
    const double turns = original_context * double{frequency} / kTurn;
    frequency = blend(frequency, factor, turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few));
  }
}

struct Yarn {
  double base = 0;
  double factor = 1;
  int original_context = 0;
  std::optional<double> amplitude;
  std::optional<double> many_turns;
  std::optional<double> few_turns;
  std::optional<bool> whole_pairs;
};

double yarn_amplitude(double factor, double strength) {
  return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1;
}

// As llama3, but the blend is linear in the pair's index, and attention is sharpened.
void scale_yarn(ScaledRope& scaled, const Yarn& yarn) {
  std::vector<float>& frequencies = scaled.rope.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](std::optional<double> turns, double usual) {
    return pairs * std::log(yarn.original_context / (kTurn * (turns > 0 ? *turns : usual))) / std::log(yarn.base);
  };
  double first = pair_that_turns(yarn.many_turns, 32);
  double last = pair_that_turns(yarn.few_turns, 1);
  if (yarn.whole_pairs.value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = first == last ? 0.001 : last - first;
  for (int i = 0; i < pairs; ++i) frequencies[i] = blend(frequencies[i], yarn.factor, 1 - (i - first) / span);
  scaled.rope.scale = static_cast<float>(yarn.amplitude.value_or(yarn_amplitude(yarn.factor, 1)));
  // Qwen's instructions for YaRN leave max_position_embeddings at its unstretched value.
  const double stretched = std::min<double>(yarn.factor * yarn.original_context, kMaxContext);
  scaled.context = std::max(scaled.context, static_cast<int>(stretched));
}

Yarn read_json_yarn(const Fields& scaling, double base, int context, int original_context) {
  Yarn yarn{base,
            scaling.number("factor", kMinFactor, kMaxFactor).value_or(static_cast<double>(context) / original_context),
            original_context,
            scaling.number("attention_factor", kMinFactor, kMaxAmplitude),
            scaling.number("beta_fast", 0, kMaxFactor),
            scaling.number("beta_slow", 0, kMaxFactor),
            scaling.flag("truncate")};
  const double strength = scaling.number("mscale", 0, kMaxAmplitude).value_or(0);
  const double divisor_strength = scaling.number("mscale_all_dim", 0, kMaxAmplitude).value_or(0);
  if (!yarn.amplitude && strength != 0 && divisor_strength != 0) {
    yarn.amplitude = yarn_amplitude(yarn.factor, strength) / yarn_amplitude(yarn.factor, divisor_strength);
  }
  return yarn;
}

[[noreturn]] void refuse_type(std::string_view type) {
  refuse("RoPE type {} is not supported (supported: default, linear, llama3, yarn)", quote(type));
}

// transformers 4 wrote rope_theta and rope_scaling; 5 writes rope_parameters. Of the two, the older wins.
Fields json_scaling(const Fields& settings) {
  static const json::object kNone;
  for (const std::string_view key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<Fields> scaling = settings.object(key);
    if (!scaling || settings.find(key)->get_object().empty()) continue;
    if (scaling->find("full_attention") != nullptr || scaling->find("sliding_attention") != nullptr) {
      refuse("{} for each layer type is not supported in this architecture", key);
    }
    return *scaling;
  }
  return Fields(kNone);
}

ScaledRope read_json_rope(const Fields& settings, const ModelConfig& config) {
  const Fields scaling = json_scaling(settings);
  for (const Fields* fields : {&settings, &scaling}) {
    if (fields->number("partial_rotary_factor", 0, 1).value_or(1) != 1) {
      refuse("{} is not supported in this architecture", fields->name("partial_rotary_factor"));
    }
  }
  const double base = scaling.number("rope_theta", kMinBase, kMaxBase)
                          .value_or(settings.number("rope_theta", kMinBase, kMaxBase).value_or(kDefaultBase));
  const auto original_context = [&] {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return settings.integer(kKey, 1, INT_MAX).value_or(scaling.integer(kKey, 1, INT_MAX).value_or(config.context));
  };
  ScaledRope scaled = plain_rope(config, base);
  const std::string_view type = scaling.text("rope_type").value_or(scaling.text("type").value_or("default"));
  if (type == "linear") {
    scale_linearly(scaled.rope, scaling.required_number("factor", kMinFactor, kMaxFactor));
  } else if (type == "llama3") {
    scale_llama3(scaled.rope, scaling, original_context());
  } else if (type == "yarn") {
    scale_yarn(scaled, read_json_yarn(scaling, base, config.context, original_context()));
  } else if (type != "default") {
    refuse_type(type);
  }
  return scaled;
}

// GGUF holds llama3 scaling ready-made, as a divisor for each pair.
void apply_divisors(Rope& rope, Weights& weights) {
  constexpr WeightName kDivisors{.gguf = "rope_freqs"};
  if (!weights.has_weight(kDivisors)) return;
  const std::vector<float> divisors = weights.vector(kDivisors, static_cast<int>(rope.frequencies.size()));
  for (std::size_t i = 0; i < divisors.size(); ++i) {
    if (divisors[i] < kMinFactor) refuse("tensor 'rope_freqs.weight' holds {}, which is too small", divisors[i]);
    rope.frequencies[i] /= divisors[i];
  }
}

ScaledRope read_gguf_rope(const Fields& settings, const ModelConfig& config, Weights& weights) {
  if (settings.integer("rope.dimension_count", 0, INT_MAX).value_or(config.head_size) != config.head_size) {
    refuse("{} must equal the head size, {}", settings.name("rope.dimension_count"), config.head_size);
  }
  const double base = settings.number("rope.freq_base", kMinBase, kMaxBase).value_or(kDefaultBase);
  // Early files have only scale_linear, and write 0 for no scaling.
  double factor = settings.number("rope.scaling.factor", 0, kMaxFactor)
                      .value_or(settings.number("rope.scale_linear", 0, kMaxFactor).value_or(0));
  if (factor < kMinFactor) factor = 1;
  ScaledRope scaled = plain_rope(config, base);
  const std::string_view type = settings.text("rope.scaling.type").value_or("linear");
  if (type == "linear") {
    scale_linearly(scaled.rope, factor);
  } else if (type == "yarn") {
    scale_yarn(
        scaled,
        {base, factor, settings.integer("rope.scaling.original_context_length", 1, INT_MAX).value_or(config.context),
         settings.number("rope.scaling.yarn_attn_factor", kMinFactor, kMaxAmplitude),
         settings.number("rope.scaling.yarn_beta_fast", 0, kMaxFactor),
         settings.number("rope.scaling.yarn_beta_slow", 0, kMaxFactor), settings.flag("rope.scaling.yarn_truncate")});
  } else if (type != "none") {
    refuse_type(type);
  }
  scaled.rope.scale *=
      static_cast<float>(settings.number("rope.scaling.attn_factor", kMinFactor, kMaxAmplitude).value_or(1));
  apply_divisors(scaled.rope, weights);
  return scaled;
}

}  // namespace

ScaledRope read_rope(const ModelFiles& files, const ModelConfig& config, Weights& weights) {
  const Fields settings = settings_of(files);
  return files.format == ModelFormat::Gguf ? read_gguf_rope(settings, config, weights)
                                           : read_json_rope(settings, config);
}

}  // namespace tickwise
