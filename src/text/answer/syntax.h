#pragma once

#include <span>
#include <string_view>

namespace tickwise {

struct ThinkingSyntax {
  std::string_view open;
  std::string_view close;
  std::string_view after_close;  // What a model writes between `close` and its answer.
};

enum class ArgumentSyntax {
  Json,
  Xml,    // For each: kXmlParameter, the key, ">\n", the value, kXmlParameterEnd and "\n". Strings have no quotes.
  Gemma,  // JSON with bare keys, and with strings unescaped between two kGemmaQuote.
};

// The calls of an answer are: an opener, one call or several with `separator` between them, and `closer`.
// A call is: its tool's name, any one of `after_name`, the arguments and `after_arguments`.
struct CallSyntax {
  struct Opener {
    std::string_view marker;  // Once this is written, a call must follow. If empty, the tool's name decides that.
    std::string_view rest;    // Up to the name.
  };

  std::string_view name;
  // A call of "f" with the argument "k" set to "v", as a template writes it, less the white space.
  std::string_view example;
  std::span<const Opener> openers;
  std::string_view before_name;  // What each opener and the separator end with.
  std::span<const std::string_view> after_name;
  ArgumentSyntax arguments = ArgumentSyntax::Json;
  std::string_view after_arguments;
  std::string_view separator;  // Empty where an answer holds one call at most.
  std::string_view closer;
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>";
inline constexpr std::string_view kXmlParameter = "<parameter=";
inline constexpr std::string_view kXmlParameterEnd = "\n</parameter>";

// In Harmony, an answer is a row of messages, each with a header that names its channel or its tool.
namespace harmony {
inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kFinal = "<|channel|>final<|message|>";
}  // namespace harmony

std::span<const CallSyntax> call_syntaxes();
// For a template that has none of those.
const CallSyntax& generic_call_syntax();
bool is_harmony(const CallSyntax* syntax);

// The syntax whose markers a template's source has, if any.
const ThinkingSyntax* find_thinking_syntax(std::string_view source, const CallSyntax* calls);

// Whether a control token is part of any of these syntaxes. Grammars and parsers see such a one by its spelling.
bool is_answer_marker(std::string_view spelling);

bool is_tool_name_character(char character);
inline constexpr std::size_t kMaxToolNameBytes = 128;

}  // namespace tickwise
