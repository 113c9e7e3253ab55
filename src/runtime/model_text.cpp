#include "runtime/model_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "sampling/settings.h"

namespace tickwise {
namespace {

// Where the two formats keep a default. An empty key is one that the format lacks.
struct SamplingKey {
  std::optional<float> Sampling::*setting;
  std::string_view generation_config;
  std::string_view gguf;
};

constexpr SamplingKey kSamplingKeys[] = {
    {&Sampling::temperature, "temperature", "general.sampling.temp"},
    {&Sampling::top_p, "top_p", "general.sampling.top_p"},
    {&Sampling::min_p, "min_p", "general.sampling.min_p"},
    {&Sampling::typical_p, "typical_p", {}},
    {&Sampling::repetition_penalty, "repetition_penalty", "general.sampling.penalty_repeat"},
    {&Sampling::xtc_probability, {}, "general.sampling.xtc_probability"},
    {&Sampling::xtc_threshold, {}, "general.sampling.xtc_threshold"},
    {&Sampling::mirostat_tau, {}, "general.sampling.mirostat_tau"},
    {&Sampling::mirostat_eta, {}, "general.sampling.mirostat_eta"},
};

std::optional<float> number_at(const json::object& object, std::string_view key) {
  const json::value* value = key.empty() ? nullptr : object.if_contains(key);
  if (value == nullptr || !value->is_number()) return std::nullopt;
  return static_cast<float>(std::clamp(value->to_number<double>(), -1e9, 1e9));
}

Sampling sampling_from(const json::object& object, ModelFormat format) {
  const bool gguf = format == ModelFormat::Gguf;
  Sampling sampling;
  for (const SamplingKey& key : kSamplingKeys) {
    sampling.*key.setting = number_at(object, gguf ? key.gguf : key.generation_config);
  }
  const std::optional<float> top_k = number_at(object, gguf ? "general.sampling.top_k" : "top_k");
  if (top_k > 0) sampling.top_k = static_cast<int>(*top_k);
  if (gguf && number_at(object, "general.sampling.mirostat") == 2.0F) sampling.mirostat = 2;
  if (const json::value* sample = object.if_contains("do_sample"); sample && *sample == false) sampling.temperature = 0;
  return sampling;
}

Sampling own_sampling_defaults(const ModelFiles& files, int vocabulary) {
  Sampling sampling;
  if (files.format == ModelFormat::Gguf) {
    sampling = sampling_from(files.metadata, files.format);
  } else if (const auto file = files.path / "generation_config.json"; std::filesystem::exists(file)) {
    sampling = sampling_from(read_json_file(file), files.format);
  }
  try {
    validate_sampling(sampling, vocabulary);
    return sampling;
  } catch (const Error& error) {
    write_log(LogLevel::Warning, "{}: ignoring its sampling defaults: {}", files.path.string(), error.what());
    return {};
  }
}

}  // namespace

ModelText::ModelText(const ModelFiles& files, const ModelOptions& options, std::shared_ptr<TextMemory> memory)
    : tokenizer_(load_tokenizer(files)), memory_(std::move(memory)) {
  infill_ = Infill::find(files.metadata, *tokenizer_);
  validate_sampling(options.sampling, tokenizer_->size());
  sampling_defaults_ = with_defaults(options.sampling, own_sampling_defaults(files, tokenizer_->size()));

  const std::optional<std::string> source = options.chat_template ? options.chat_template : find_chat_template(files);
  if (!source) return;
  try {
    chat_template_.emplace(*source, tokenizer_->bos_text(), tokenizer_->eos_text());
  } catch (const Error& error) {
    if (options.chat_template) throw;
    template_fault_ = fmt::format("the model's chat template cannot be used ({})", error.what());
    write_log(LogLevel::Warning, "{}: {}", files.path.string(), template_fault_);
  }
}

MarkedText ModelText::render(const Chat& chat) const {
  if (!chat_template_) refuse_field("messages", "{}; give one with --chat-template", template_fault_);
  return chat_template_->render(chat);
}

AnswerFormat ModelText::answer_format(const Chat& chat, const MarkedText& prompt) const {
  return chat_template_.value().answer_format(chat, prompt);
}

const Infill& ModelText::infill() const {
  if (!infill_) refuse_field("suffix", "this model has no tokens for filling in the middle, such as <|fim_prefix|>");
  return *infill_;
}

void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft) {
  // Sizes of one family differ in how many unused ids follow the real ones.
  constexpr int kMaxPadding = 512;
  const int common = std::min(target.size(), draft.size());
  if (std::max(target.size(), draft.size()) - common > kMaxPadding) {
    refuse("the draft model has another vocabulary: {} tokens, not {}", draft.size(), target.size());
  }
  for (Token token = 0; token < common; ++token) {
    if (target.bytes(token) == draft.bytes(token) || (target.is_control(token) && draft.is_control(token))) continue;
    refuse("the draft model has another vocabulary: its token {} is {}, not {}", token, quote(draft.bytes(token)),
           quote(target.bytes(token)));
  }
}

}  // namespace tickwise
