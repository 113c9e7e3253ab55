#include "models/rope.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "models/config.h"
#include "models/rope_scaling.h"

namespace tickwise {
namespace {

constexpr double kDefaultBase = 10'000;
constexpr double kMinBase = 1.001;
constexpr double kMaxBase = 1e15;
constexpr double kMinFactor = 1e-3;
constexpr double kMaxFactor = 1e6;
constexpr double kMaxAmplitude = 100;

using Layers = RopeStyle::Layers;

[[noreturn]] void refuse_type(std::string_view type) {
  refuse("RoPE type {} is not supported (supported: default, linear, llama3, longrope, proportional, yarn)",
         quote(type));
}

void apply_yarn(ScaledRope& scaled, const Yarn& yarn) {
  scale_yarn(scaled.rope, yarn);
  // Qwen's instructions for YaRN leave max_position_embeddings at its unstretched value.
  const double stretched = std::min<double>(yarn.factor * yarn.original_context, kMaxContext);
  scaled.context = std::max(scaled.context, static_cast<int>(stretched));
}

// transformers changes to the long factors once a sequence outgrows the original context, which would leave the cached
// keys stale. Here the choice holds for every sequence.
void apply_long_rope(ScaledRope& scaled, int original_context, std::optional<int> max_context,
                     std::span<const float> short_factors, std::span<const float> long_factors) {
  scaled.long_factors = max_context > original_context;
  if (!scaled.long_factors) scaled.context = std::min(scaled.context, original_context);
  divide_frequencies(scaled.rope, scaled.long_factors ? long_factors : short_factors);
}

void check_turning_values(int values, int head_size, const RopeStyle& style, const std::string& key) {
  if (values != head_size && !style.may_be_partial) {
    refuse("{} is not supported in this architecture, where RoPE turns all of a head's {} values", key, head_size);
  }
  if (values < 2 || values > head_size || values % 2 != 0) {
    refuse("{} turns {} of a head's {} values; it must turn an even number of them", key, values, head_size);
  }
}

// The keys of one RoPE in config.json. transformers 4 wrote rope_theta and rope_scaling; 5 writes rope_parameters.
class JsonRope {
 public:
  JsonRope(const Checkpoint& checkpoint, int head_size, int context, const RopeStyle& style)
      : settings_(checkpoint.settings()),
        max_context_(checkpoint.max_context()),
        head_size_(head_size),
        context_(context),
        style_(style) {
    const std::optional<Fields> older = style.layers == Layers::Sliding ? std::nullopt : filled("rope_scaling");
    const std::optional<Fields> newer = filled("rope_parameters");
    if (older) require_layer_types("rope_scaling", *older, false);
    if (newer) require_layer_types("rope_parameters", *newer, style.layers != Layers::All);
    if (style.layers == Layers::All) {
      parameters_ = older.value_or(newer.value_or(parameters_));
      scaling_ = parameters_;
    } else {
      if (newer) parameters_ = newer->object(style.layers == Layers::Full ? kFull : kSliding).value_or(parameters_);
      scaling_ = older.value_or(parameters_);
    }
  }

  ScaledRope read() const {
    std::string_view type = scaling_.text("rope_type").value_or(scaling_.text("type").value_or("default"));
    if (type == "su" || (type == "yarn" && style_.yarn_means_longrope)) type = "longrope";
    if (type == "proportional") return {proportional(), context_};
    const int values = static_cast<int>(head_size_ * turning_share());
    check_turning_values(values, head_size_, style_, owner_of(kPartial).name(kPartial));
    ScaledRope scaled{plain_rope(values, base()), context_};
    if (type == "linear") {
      scale_linearly(scaled.rope, required_factor("factor"));
    } else if (type == "llama3") {
      const double few = required_factor("low_freq_factor");
      scale_llama3(scaled.rope, {required_factor("factor"), original_context(), few,
                                 scaling_.required_number("high_freq_factor", few, kMaxFactor)});
    } else if (type == "yarn") {
      apply_yarn(scaled, yarn());
    } else if (type == "longrope") {
      apply_long_rope(scaled, original_context(), max_context_, factors("short_factor", values / 2),
                      factors("long_factor", values / 2));
      scaled.rope.scale = static_cast<float>(amplitude().value_or(long_rope_amplitude(stretch(), original_context())));
    } else if (type != "default") {
      refuse_type(type);
    }
    return scaled;
  }

 private:
  static constexpr std::string_view kFull = "full_attention";
  static constexpr std::string_view kSliding = "sliding_attention";
  static constexpr std::string_view kPartial = "partial_rotary_factor";

  static Fields no_fields() {
    static const json::object kNone;
    return Fields(kNone);
  }

  std::optional<Fields> filled(std::string_view key) const {
    std::optional<Fields> fields = settings_.object(key);
    if (fields && settings_.find(key)->get_object().empty()) fields.reset();
    return fields;
  }

  void require_layer_types(std::string_view key, const Fields& fields, bool expected) const {
    if ((fields.find(kFull) != nullptr || fields.find(kSliding) != nullptr) == expected) return;
    refuse("{} {} is not supported in this architecture", settings_.name(key),
           expected ? "without layer types" : "for each layer type");
  }

  const Fields& owner_of(std::string_view key) const {
    if (scaling_.find(key) != nullptr) return scaling_;
    return parameters_.find(key) != nullptr ? parameters_ : settings_;
  }

  double base() const {
    const Fields& owner = owner_of("rope_theta");
    const bool local = &owner == &settings_ && style_.layers == Layers::Sliding;
    return owner.number(local ? "rope_local_base_freq" : "rope_theta", kMinBase, kMaxBase).value_or(kDefaultBase);
  }

  int original_context() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    const int inner = scaling_.integer(kKey, 2, INT_MAX).value_or(std::max(context_, 2));
    return style_.layers == Layers::All ? settings_.integer(kKey, 2, INT_MAX).value_or(inner) : inner;
  }

  double turning_share() const { return owner_of(kPartial).number(kPartial, 0, 1).value_or(1); }
  double required_factor(std::string_view key) const { return scaling_.required_number(key, kMinFactor, kMaxFactor); }
  std::optional<double> amplitude() const { return scaling_.number("attention_factor", kMinFactor, kMaxAmplitude); }

  double stretch() const {
    return scaling_.number("factor", kMinFactor, kMaxFactor)
        .value_or(static_cast<double>(context_) / original_context());
  }

  std::vector<float> factors(std::string_view key, int count) const {
    const auto is_factor = [](const json::value& item) {
      return item.is_number() && item.to_number<double>() >= kMinFactor && item.to_number<double>() <= kMaxFactor;
    };
    const json::value* value = scaling_.find(key);
    if (value == nullptr || !value->is_array() || std::ssize(value->get_array()) != count ||
        !std::ranges::all_of(value->get_array(), is_factor)) {
      refuse("{} must be an array of {} numbers from {:g} to {:g}", scaling_.name(key), count, kMinFactor, kMaxFactor);
    }
    std::vector<float> factors;
    for (const json::value& item : value->get_array()) factors.push_back(item.to_number<float>());
    return factors;
  }

  // The whole head is paired, and its slowest pairs stand still.
  Rope proportional() const {
    Rope rope = plain_rope(head_size_, base());
    const int turning_pairs = static_cast<int>(turning_share() * head_size_ / 2);
    std::fill(rope.frequencies.begin() + turning_pairs, rope.frequencies.end(), 0);
    scale_linearly(rope, scaling_.number("factor", kMinFactor, kMaxFactor).value_or(1));
    return rope;
  }

  Yarn yarn() const {
    Yarn yarn{base(),
              stretch(),
              original_context(),
              amplitude(),
              scaling_.number("beta_fast", 0, kMaxFactor),
              scaling_.number("beta_slow", 0, kMaxFactor),
              scaling_.flag("truncate")};
    const double strength = scaling_.number("mscale", 0, kMaxAmplitude).value_or(0);
    const double divisor_strength = scaling_.number("mscale_all_dim", 0, kMaxAmplitude).value_or(0);
    if (!yarn.amplitude && strength != 0 && divisor_strength != 0) {
      yarn.amplitude = yarn_amplitude(yarn.factor, strength) / yarn_amplitude(yarn.factor, divisor_strength);
    }
    return yarn;
  }

  Fields settings_;
  Fields parameters_ = no_fields();
  Fields scaling_ = no_fields();  // Where it is not `parameters_`, it overrides them.
  std::optional<int> max_context_;
  int head_size_;
  int context_;
  RopeStyle style_;
};

// GGUF holds llama3, proportional and LongRoPE scaling ready-made, as a divisor for each pair.
std::vector<float> read_divisors(Weights& weights, const WeightName& name, const Rope& rope) {
  constexpr float kStandsStill = 1e30F;  // The converter's stand-in for infinity.
  std::vector<float> divisors = weights.vector(name, static_cast<int>(rope.frequencies.size()));
  for (float& divisor : divisors) {
    if (divisor < kMinFactor) refuse("tensor '{}.weight' holds {}, which is too small", name.gguf, divisor);
    if (divisor >= kStandsStill) divisor = INFINITY;
  }
  return divisors;
}

void apply_gguf_scaling(ScaledRope& scaled, Checkpoint& checkpoint, double base) {
  const Fields settings = checkpoint.settings();
  Weights& weights = checkpoint.weights();
  // Early files have only scale_linear, and write 0 for no scaling.
  double factor = settings.number("rope.scaling.factor", 0, kMaxFactor)
                      .value_or(settings.number("rope.scale_linear", 0, kMaxFactor).value_or(0));
  if (factor < kMinFactor) factor = 1;
  const auto original_context = [&] {
    return settings.integer("rope.scaling.original_context_length", 1, INT_MAX).value_or(scaled.context);
  };
  const WeightName long_factors{.gguf = "rope_factors_long"};
  // Phi-3's files name no type.
  const std::string_view type =
      weights.has_weight(long_factors) ? "longrope" : settings.text("rope.scaling.type").value_or("linear");
  if (type == "linear") {
    scale_linearly(scaled.rope, factor);
  } else if (type == "yarn") {
    apply_yarn(
        scaled,
        {base, factor, original_context(), settings.number("rope.scaling.yarn_attn_factor", kMinFactor, kMaxAmplitude),
         settings.number("rope.scaling.yarn_beta_fast", 0, kMaxFactor),
         settings.number("rope.scaling.yarn_beta_slow", 0, kMaxFactor), settings.flag("rope.scaling.yarn_truncate")});
  } else if (type == "longrope") {
    const std::vector<float> short_divisors = read_divisors(weights, {.gguf = "rope_factors_short"}, scaled.rope);
    apply_long_rope(scaled, original_context(), checkpoint.max_context(), short_divisors,
                    read_divisors(weights, long_factors, scaled.rope));
  } else if (type != "none") {
    refuse_type(type);
  }
  scaled.rope.scale *=
      static_cast<float>(settings.number("rope.scaling.attn_factor", kMinFactor, kMaxAmplitude).value_or(1));
  if (const WeightName divisors{.gguf = "rope_freqs"}; weights.has_weight(divisors)) {
    divide_frequencies(scaled.rope, read_divisors(weights, divisors, scaled.rope));
  }
}

ScaledRope read_gguf_rope(Checkpoint& checkpoint, int head_size, int context, const RopeStyle& style) {
  const Fields settings = checkpoint.settings();
  const bool sliding = style.layers == Layers::Sliding;
  const std::string_view values_key = sliding ? "rope.dimension_count_swa" : "rope.dimension_count";
  const int values = settings.integer(values_key, 0, INT_MAX).value_or(head_size);
  check_turning_values(values, head_size, style, settings.name(values_key));
  const double base =
      settings.number(sliding ? "rope.freq_base_swa" : "rope.freq_base", kMinBase, kMaxBase).value_or(kDefaultBase);
  ScaledRope scaled{plain_rope(values, base), context};
  if (!sliding) apply_gguf_scaling(scaled, checkpoint, base);
  return scaled;
}

}  // namespace

ScaledRope read_rope(Checkpoint& checkpoint, int head_size, int context, const RopeStyle& style) {
  ScaledRope scaled = checkpoint.is_gguf() ? read_gguf_rope(checkpoint, head_size, context, style)
                                           : JsonRope(checkpoint, head_size, context, style).read();
  scaled.rope.pairing = style.pairing;
  return scaled;
}

}  // namespace tickwise
