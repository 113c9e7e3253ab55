#include "text/tokenizer/json_steps.h"

#include <algorithm>
#include <array>

#include "base/utf8.h"

namespace tickwise {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

// With these, and with replacements of one character, no file can make a text grow without bound.
constexpr std::size_t kMaxNormalizerSteps = 4;
constexpr std::size_t kMaxSteps = 32;

// The steps under `key`, in order, with each Sequence replaced by the array that it has under `members`.
std::vector<Fields> steps_of(const Fields& file, std::string_view key, std::string_view members, std::size_t limit) {
  std::vector<Fields> steps;
  std::vector<Fields> pending;
  if (const std::optional<Fields> root = file.object(key)) pending.push_back(*root);
  while (!pending.empty()) {
    Fields step = std::move(pending.back());
    pending.pop_back();
    if (step.required_text("type") == "Sequence") {
      const std::vector<Fields> inner = objects_in(step, members);
      pending.insert(pending.end(), inner.rbegin(), inner.rend());
    } else {
      steps.push_back(std::move(step));
    }
  }
  if (steps.size() > limit) refuse("{} has more than the limit of {} steps", key, limit);
  return steps;
}

[[noreturn]] void refuse_step(std::string_view kind, const Fields& step, std::string_view detail = {}) {
  refuse("the {} {} is not supported{}", kind, quote(step.required_text("type")), detail);
}

std::string one_character(const Fields& step, std::string_view key) {
  const std::string_view text = step.required_text(key);
  if (!text.empty() && decode_utf8(text).size != text.size()) refuse("{} must be one character", step.name(key));
  return std::string(text);
}

// Empty for a regular expression.
std::string literal_pattern(const Fields& step) {
  const std::optional<Fields> pattern = step.object("pattern");
  return std::string(pattern ? pattern->text("String").value_or("") : "");
}

// "always", "first" or "never". Older files have only a flag.
std::string_view prepend_scheme(const Fields& metaspace) {
  if (!metaspace.flag("add_prefix_space").value_or(true)) return "never";
  const std::string_view scheme =
      metaspace.text("prepend_scheme").value_or(metaspace.text("prepend").value_or("always"));
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse("unknown prepend_scheme {}", quote(scheme));
  return scheme;
}

Behavior behavior_of(const Fields& step) {
  constexpr std::array<std::string_view, 5> kNames = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                                      "Contiguous"};
  const std::string_view name = step.text("behavior").value_or("Isolated");
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  if (index == std::ssize(kNames)) refuse("unknown split behavior {}", quote(name));
  return static_cast<Behavior>(index);
}

void read_normalizer(const Fields& step, Normalizer& normalizer) {
  const std::string_view type = step.required_text("type");
  if (type == "NFC" || type == "NFKC") {
    normalizer.steps.emplace_back(Normalizer::Compose{type == "NFKC"});
  } else if (type == "Prepend") {
    normalizer.steps.emplace_back(Normalizer::Prepend{one_character(step, "prepend")});
  } else if (type == "Replace") {
    if (literal_pattern(step).empty()) refuse_step("normalizer", step, " unless its pattern is a plain string");
    normalizer.steps.emplace_back(Normalizer::Replace{literal_pattern(step), one_character(step, "content")});
  } else {
    refuse_step("normalizer", step);
  }
}

Regex pattern_of(const Fields& split) {
  const std::optional<Fields> pattern = split.object("pattern");
  if (!pattern) refuse("a Split has no pattern");
  if (!literal_pattern(split).empty()) return Regex::literal(literal_pattern(split));
  const json::value* regex = pattern->find("Regex");
  const bool is_version2 = regex != nullptr && regex->is_object();
  return Regex(is_version2 ? pattern->object("Regex")->required_text("pattern") : pattern->required_text("Regex"));
}

// Returns the mark.
std::string read_metaspace(const Fields& step, PreTokenizer& pre_tokenizer) {
  std::string mark = one_character(step, "replacement");
  const std::string_view scheme = prepend_scheme(step);
  pre_tokenizer.steps.emplace_back(PreTokenizer::MarkSpaces{mark});
  if (scheme != "never") pre_tokenizer.steps.emplace_back(PreTokenizer::EnsurePrefix{mark, scheme == "first"});
  return mark;
}

void add_visible_bytes(Pipeline& pipeline) {
  if (std::exchange(pipeline.decoder.visible_bytes, true)) refuse("ByteLevel is applied twice");
  pipeline.pre_tokenizer.steps.emplace_back(PreTokenizer::VisibleBytes{});
}

// Version 2 has Metaspace here rather than among the pre-tokenizers.
void read_piece_normalizer(const Fields& step, PreTokenizer& pre_tokenizer) {
  if (step.required_text("type") != "Metaspace") refuse_step("piece normalizer", step);
  const std::string_view match = step.text("whitespace_match").value_or("only_space");
  if (match != "only_space") refuse("the whitespace_match {} is not supported", quote(match));
  read_metaspace(step, pre_tokenizer);
}

void read_pre_tokenizer(const Fields& step, Pipeline& pipeline) {
  using Split = PreTokenizer::Split;
  auto& steps = pipeline.pre_tokenizer.steps;
  const std::string_view type = step.required_text("type");
  if (type == "ByteLevel") {
    if (step.flag("add_prefix_space").value_or(true)) steps.emplace_back(PreTokenizer::EnsurePrefix{" "});
    if (step.flag("use_regex").value_or(true)) steps.emplace_back(Split{Regex(kGpt2Pattern)});
    add_visible_bytes(pipeline);
  } else if (type == "Metaspace") {
    const std::string mark = read_metaspace(step, pipeline.pre_tokenizer);
    if (step.flag("split").value_or(true)) steps.emplace_back(Split{Regex::literal(mark), Behavior::MergedWithNext});
  } else if (type == "Split") {
    steps.emplace_back(Split{pattern_of(step), behavior_of(step), step.flag("invert").value_or(false)});
  } else if (type == "Digits") {
    steps.emplace_back(Split{Regex(step.flag("individual_digits").value_or(false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    steps.emplace_back(Split{Regex(R"([\p{P}!-/:-@\[-`{-~])"), behavior_of(step)});
  } else {
    refuse_step("pre-tokenizer", step);
  }
}

void read_decoder(const Fields& step, Decoder& decoder) {
  const std::string_view type = step.required_text("type");
  if (type == "ByteLevel") {
    decoder.visible_bytes = true;
  } else if (type == "ByteFallback") {
    decoder.byte_fallback = true;
  } else if (type == "Metaspace") {
    decoder.space_mark = one_character(step, "replacement");
    decoder.strips_leading_space = prepend_scheme(step) != "never";
  } else if (type == "Replace") {
    decoder.space_mark = literal_pattern(step);
    if (decoder.space_mark.empty() || step.text("content") != " ") {
      refuse_step("decoder", step, " unless it turns a plain string into a space");
    }
  } else if (type == "Strip") {
    if (step.text("content") != " ") refuse_step("decoder", step, " unless it strips a space");
    step.integer("stop", 0, 0);
    decoder.strips_leading_space = step.required_integer("start", 0, 1) == 1;
  } else if (type != "Fuse") {
    refuse_step("decoder", step);
  }
}

// What a template puts after the text is left out: a prompt that ends with an end token cannot be continued.
void read_template(const Fields& step, Pipeline& pipeline) {
  for (const Fields& item : objects_in(step, "single")) {
    if (item.find("Sequence") != nullptr || item.find("seq") != nullptr) return;
    // Version 2 has the ids in place, version 1 the name of an entry that has them.
    std::optional<Fields> entry = item;
    if (const std::optional<Fields> special = item.object("SpecialToken")) {
      const std::string_view name = special->required_text("id");
      const std::optional<Fields> table = step.object("special_tokens");
      entry = table ? table->object(name) : std::nullopt;
      if (!entry) refuse("the post-processor does not define {}", quote(name));
    }
    for (const std::int64_t id : entry->required_counts("ids")) {
      if (id >= pipeline.vocabulary->size()) refuse("the post-processor's token {} is not in the vocabulary", id);
      if (pipeline.prefix.size() == kMaxSteps) refuse("the post-processor adds more than {} tokens", kMaxSteps);
      pipeline.prefix.push_back(static_cast<Token>(id));
    }
  }
}

}  // namespace

std::vector<Fields> objects_in(const Fields& fields, std::string_view key) {
  const json::value* value = fields.find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(value->get_array(), &json::value::is_object)) {
    refuse("{} must be an array of objects", fields.name(key));
  }
  std::vector<Fields> objects;
  for (const json::value& member : value->get_array()) objects.emplace_back(member.get_object());
  return objects;
}

bool read_json_steps(const Fields& file, Pipeline& pipeline) {
  for (const Fields& step : steps_of(file, "normalizer", "normalizers", kMaxNormalizerSteps)) {
    read_normalizer(step, pipeline.normalizer);
  }
  if (const std::optional<Fields> step = file.object("piece_normalizer"))
    read_piece_normalizer(*step, pipeline.pre_tokenizer);
  for (const Fields& step : steps_of(file, "pre_tokenizer", "pretokenizers", kMaxSteps)) {
    read_pre_tokenizer(step, pipeline);
  }
  if (file.object("model")->flag("byte_level").value_or(false)) add_visible_bytes(pipeline);
  for (const Fields& step : steps_of(file, "decoder", "decoders", kMaxSteps)) read_decoder(step, pipeline.decoder);
  bool has_template = false;
  for (const Fields& step : steps_of(file, "post_processor", "processors", kMaxSteps)) {
    if (step.text("type") == "TemplateProcessing") {
      read_template(step, pipeline);
      has_template = true;
    } else if (step.text("type") != "ByteLevel") {  // That one only moves offsets.
      refuse_step("post-processor", step);
    }
  }
  return has_template;
}

}  // namespace tickwise
