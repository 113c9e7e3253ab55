#include "text/tokenizer/gguf_presets.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace tickwise {
namespace {

// The patterns are those of each family's tokenizer.json, put together from the parts that they share.
std::vector<GgufPreset> make_presets() {
  const std::string gpt2(kGpt2Pattern);
  const std::string digit = R"(\p{N})";
  const std::string three_digits = R"(\p{N}{1,3})";
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto gpt4_style = [&](const std::string& number) {
    return contraction + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  // Splits words where the case changes.
  const auto gpt4o_style = [&](const std::string& ending, const std::string& number) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" + ending + "|" + number +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string qwen35 =
      contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces;
  const std::string deepseek3 =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" + spaces;
  return {
      {.names = {"gpt-2", "phi-2", "exaone4"}, .patterns = {gpt2}},
      {.names = {"mpt", "olmo"}, .patterns = {gpt2}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone"}, .patterns = {digit, gpt2}},
      {.names = {"command-r"}, .patterns = {digit, gpt2}, .nfc = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"},
       .patterns = {gpt4_style(three_digits)},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {gpt4_style(three_digits)}},
      {.names = {"glm4"}, .patterns = {gpt4_style(three_digits)}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {gpt4_style(digit)}, .nfc = true},
      {.names = {"stablelm2"}, .patterns = {gpt4_style(digit)}},
      {.names = {"qwen35"}, .patterns = {qwen35}, .nfc = true},
      {.names = {"tekken", "pixtral"}, .patterns = {gpt4o_style("", digit)}, .ignore_merges = true, .adds_bos = true},
      {.names = {"gpt-4o", "llama4"}, .patterns = {gpt4o_style(contraction + "?", three_digits)}},
      {.names = {"deepseek-v3"}, .patterns = {three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", deepseek3}},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)", digit}},
      {.names = {"falcon"}, .patterns = {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {.names = {"default"}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

const GgufPreset& find_gguf_preset(std::string_view name) {
  static const std::vector<GgufPreset> presets = make_presets();
  for (const GgufPreset& preset : presets) {
    if (std::ranges::find(preset.names, name) != preset.names.end()) return preset;
  }
  refuse("the pre-tokenizer {} is not supported", quote(name));
}

}  // namespace tickwise
