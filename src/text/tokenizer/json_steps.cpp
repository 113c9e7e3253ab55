#include "text/tokenizer/json_steps.h"

#include <algorithm>
#include <array>
#include <climits>

#include "base/utf8.h"

namespace tickwise {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

constexpr std::size_t kMaxSteps = 32;

// The steps under `key`, in order, with each Sequence replaced by the array that it has under `members`.
std::vector<Fields> steps_of(const Fields& file, std::string_view key, std::string_view members) {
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
  if (steps.size() > kMaxSteps) refuse("{} has more than the limit of {} steps", key, kMaxSteps);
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
  return metaspace.text("prepend_scheme").value_or(metaspace.text("prepend").value_or("always"));
}

Behavior behavior_of(const Fields& step) {
  constexpr std::array<std::string_view, 5> kNames = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                                      "Contiguous"};
  const std::string_view name = step.text("behavior").value_or("Isolated");
  const auto index = std::ranges::find(kNames, name) - kNames.begin();
  if (index == std::ssize(kNames)) refuse("unknown split behavior {}", quote(name));
  return static_cast<Behavior>(index);
}

Regex pattern_of(const Fields& step) {
  const std::optional<Fields> pattern = step.object("pattern");
  if (!pattern) refuse("a {} has no pattern", step.required_text("type"));
  if (!literal_pattern(step).empty()) return Regex::literal(literal_pattern(step));
  const json::value* regex = pattern->find("Regex");
  const bool is_version2 = regex != nullptr && regex->is_object();
  return Regex(is_version2 ? pattern->object("Regex")->required_text("pattern") : pattern->required_text("Regex"));
}

Normalizer::Bert bert_settings(const Fields& step) {
  const bool lowercase = step.flag("lowercase").value_or(true);
  return {.clean = step.flag("clean_text").value_or(true),
          .isolate_ideographs = step.flag("handle_chinese_chars").value_or(true),
          .strip_accents = step.flag("strip_accents").value_or(lowercase),
          .lowercase = lowercase};
}

void read_normalizer(const Fields& step, Normalizer& normalizer) {
  auto& steps = normalizer.steps;
  const std::string_view type = step.required_text("type");
  if (type == "NFC" || type == "NFKC" || type == "NFD" || type == "NFKD") {
    steps.emplace_back(Normalizer::UnicodeForm{.compatibility = type[2] == 'K', .decomposed = type.back() == 'D'});
  } else if (type == "Prepend") {
    steps.emplace_back(Normalizer::Prepend{one_character(step, "prepend")});
  } else if (type == "Replace" && !literal_pattern(step).empty()) {
    steps.emplace_back(Normalizer::Replace{literal_pattern(step), std::string(step.required_text("content"))});
  } else if (type == "Replace") {
    steps.emplace_back(Normalizer::ReplaceMatches{pattern_of(step), std::string(step.required_text("content"))});
  } else if (type == "Strip") {
    steps.emplace_back(
        Normalizer::Strip{step.flag("strip_left").value_or(true), step.flag("strip_right").value_or(true)});
  } else if (type == "Lowercase") {
    steps.emplace_back(to_lowercase);
  } else if (type == "StripAccents") {
    steps.emplace_back(drop_marks);
  } else if (type == "Nmt") {
    steps.emplace_back(clean_as_nmt);
  } else if (type == "BertNormalizer") {
    normalizer.add(bert_settings(step));
  } else if (type == "Precompiled") {
    const std::string_view map = step.text("precompiled_charsmap").value_or("");
    if (!map.empty()) steps.emplace_back(CharacterMap::from_base64(map));
  } else {
    refuse_step("normalizer", step);
  }
}

// Returns the mark.
std::string read_metaspace(const Fields& step, PreTokenizer& pre_tokenizer) {
  std::string mark = one_character(step, "replacement");
  pre_tokenizer.mark_spaces(mark, prepend_scheme(step));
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
  if (match == "any_unicode" && prepend_scheme(step) == "always") {
    pre_tokenizer.split_at_white_space();
  } else if (match != "only_space") {
    refuse("the whitespace_match {} is not supported with prepend {}", quote(match), quote(prepend_scheme(step)));
  }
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
    if (step.flag("split").value_or(true)) pipeline.pre_tokenizer.split_before(mark);
  } else if (type == "Split") {
    steps.emplace_back(Split{pattern_of(step), behavior_of(step), step.flag("invert").value_or(false)});
  } else if (type == "Digits") {
    steps.emplace_back(Split{Regex(step.flag("individual_digits").value_or(false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    pipeline.pre_tokenizer.isolate_punctuation(behavior_of(step));
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    pipeline.pre_tokenizer.split_at_white_space();
    if (type == "BertPreTokenizer") pipeline.pre_tokenizer.isolate_punctuation();
  } else if (type == "Whitespace") {
    // PCRE2's own \w differs from Unicode's.
    constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";
    steps.emplace_back(Split{Regex(fmt::format(R"([{0}]+|[^{0}\s]+)", kWord)), Behavior::Removed, true});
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
  } else if (type == "WordPiece") {
    decoder.continuation_prefix = step.required_text("prefix");
    decoder.attaches_punctuation = step.flag("cleanup").value_or(true);
    decoder.strips_leading_space = true;
  } else if (type == "Strip") {
    if (step.text("content") != " ") refuse_step("decoder", step, " unless it strips a space");
    step.integer("stop", 0, 0);
    decoder.strips_leading_space = step.required_integer("start", 0, 1) == 1;
  } else if (type != "Fuse") {
    refuse_step("decoder", step);
  }
}

void append_token(std::int64_t id, const Vocabulary& vocabulary, std::vector<Token>& tokens) {
  if (id < 0 || id >= vocabulary.size()) refuse("the post-processor's token {} is not in the vocabulary", id);
  if (tokens.size() == kMaxSteps) refuse("the post-processor adds more than {} tokens", kMaxSteps);
  tokens.push_back(static_cast<Token>(id));
}

// The id of an entry such as ["[CLS]", 101].
std::int64_t paired_id(const Fields& step, std::string_view key) {
  const json::array* pair = step.find(key) != nullptr ? step.find(key)->if_array() : nullptr;
  if (pair == nullptr || pair->size() != 2 || !pair->back().is_int64()) {
    refuse("{} must be a token and its id", step.name(key));
  }
  return pair->back().get_int64();
}

bool stands_for_text(const Fields& item) {
  return item.find("Sequence") != nullptr || item.find("seq") != nullptr;
}

void append_template_item(const Fields& step, const Fields& item, const Vocabulary& vocabulary,
                          std::vector<Token>& tokens) {
  // Version 2 has the ids in place, version 1 the name of an entry that has them.
  std::optional<Fields> entry = item;
  if (const std::optional<Fields> special = item.object("SpecialToken")) {
    const std::string_view name = special->required_text("id");
    const std::optional<Fields> table = step.object("special_tokens");
    entry = table ? table->object(name) : std::nullopt;
    if (!entry) refuse("the post-processor does not define {}", quote(name));
  }
  for (const std::int64_t id : entry->required_counts("ids")) append_token(id, vocabulary, tokens);
}

void read_template(const Fields& step, const Vocabulary& vocabulary, Enclosure& enclosure) {
  int texts = 0;
  for (const Fields& item : objects_in(step, "single")) {
    if (stands_for_text(item)) {
      ++texts;
    } else {
      append_template_item(step, item, vocabulary, texts == 0 ? enclosure.prefix : enclosure.suffix);
    }
  }
  texts = 0;
  for (const Fields& item : objects_in(step, "pair")) {
    if (stands_for_text(item)) {
      ++texts;
      enclosure.types_second_text = item.object("Sequence").value_or(item).integer("type_id", 0, INT_MAX) > 0;
    } else if (texts == 1) {
      append_template_item(step, item, vocabulary, enclosure.separator);
    }
  }
}

void read_cls_and_sep(const Fields& step, bool is_roberta, const Vocabulary& vocabulary, Enclosure& enclosure) {
  append_token(paired_id(step, "cls"), vocabulary, enclosure.prefix);
  append_token(paired_id(step, "sep"), vocabulary, enclosure.suffix);
  enclosure.separator.assign(is_roberta ? 2 : 1, enclosure.suffix.back());
  enclosure.types_second_text = !is_roberta;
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
  for (const Fields& step : steps_of(file, "normalizer", "normalizers")) {
    read_normalizer(step, pipeline.normalizer);
  }
  if (const std::optional<Fields> step = file.object("piece_normalizer"))
    read_piece_normalizer(*step, pipeline.pre_tokenizer);
  for (const Fields& step : steps_of(file, "pre_tokenizer", "pretokenizers")) {
    read_pre_tokenizer(step, pipeline);
  }
  if (file.object("model")->flag("byte_level").value_or(false)) add_visible_bytes(pipeline);
  for (const Fields& step : steps_of(file, "decoder", "decoders")) read_decoder(step, pipeline.decoder);
  bool has_template = false;
  for (const Fields& step : steps_of(file, "post_processor", "processors")) {
    const std::string_view type = step.required_text("type");
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (type == "TemplateProcessing") {
      read_template(step, *pipeline.vocabulary, pipeline.enclosure);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      read_cls_and_sep(step, type == "RobertaProcessing", *pipeline.vocabulary, pipeline.enclosure);
    } else {
      refuse_step("post-processor", step);
    }
    has_template = true;
  }
  return has_template;
}

}  // namespace tickwise
