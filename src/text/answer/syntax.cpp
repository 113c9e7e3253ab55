#include "text/answer/syntax.h"

#include <algorithm>

namespace tickwise {
namespace {

using Opener = CallSyntax::Opener;

constexpr std::string_view kJsonName = R"({"name": ")";
constexpr std::string_view kJsonArguments[] = {R"(", "arguments": )"};

constexpr Opener kHermesOpeners[] = {{"<tool_call>", "\n{\"name\": \""}};

// Qwen3-Coder often leaves out the outer tag.
constexpr Opener kXmlOpeners[] = {{"<tool_call>", "\n<function="}, {"<function=", ""}};
constexpr std::string_view kXmlAfterName[] = {">\n"};

constexpr Opener kLlamaOpeners[] = {{"", kJsonName}, {"<|python_tag|>", kJsonName}};
constexpr std::string_view kLlamaAfterName[] = {R"(", "parameters": )"};

constexpr Opener kMistralListOpeners[] = {{"[TOOL_CALLS]", R"([{"name": ")"}};
constexpr Opener kMistralOpeners[] = {{"[TOOL_CALLS]", ""}};
constexpr std::string_view kMistralAfterName[] = {"[ARGS]"};

constexpr Opener kGemmaOpeners[] = {{"<|tool_call>", "call:"}};
constexpr std::string_view kGemmaAfterName[] = {""};

// The recipient may stand after the channel or before it.
constexpr Opener kHarmonyOpeners[] = {{"<|channel|>commentary to=functions.", ""}, {" to=functions.", ""}};
constexpr std::string_view kHarmonyAfterName[] = {
    " <|constrain|>json<|message|>",
    "<|constrain|>json<|message|>",
    " json<|message|>",
    "<|channel|>commentary <|constrain|>json<|message|>",
    "<|channel|>commentary json<|message|>",
};

constexpr CallSyntax kCallSyntaxes[] = {
    {.name = "hermes",
     .example = R"(<tool_call>{"name":"f","arguments":{"k":"v"}}</tool_call>)",
     .openers = kHermesOpeners,
     .before_name = kJsonName,
     .after_name = kJsonArguments,
     .after_arguments = "}\n</tool_call>",
     .separator = "\n<tool_call>\n{\"name\": \""},
    {.name = "qwen-xml",
     .example = "<tool_call><function=f><parameter=k>v</parameter></function></tool_call>",
     .openers = kXmlOpeners,
     .before_name = "<function=",
     .after_name = kXmlAfterName,
     .arguments = ArgumentSyntax::Xml,
     .after_arguments = "</function>\n</tool_call>",
     .separator = "\n<tool_call>\n<function="},
    {.name = "llama3",
     .example = R"({"name":"f","parameters":{"k":"v"}})",
     .openers = kLlamaOpeners,
     .before_name = kJsonName,
     .after_name = kLlamaAfterName,
     .after_arguments = "}"},
    {.name = "mistral-list",
     .example = R"([TOOL_CALLS][{"name":"f","arguments":{"k":"v"})",
     .openers = kMistralListOpeners,
     .before_name = kJsonName,
     .after_name = kJsonArguments,
     .after_arguments = "}",
     .separator = R"(, {"name": ")",
     .closer = "]"},
    {.name = "mistral",
     .example = R"([ARGS]{"k":"v"})",
     .openers = kMistralOpeners,
     .before_name = "[TOOL_CALLS]",
     .after_name = kMistralAfterName,
     .separator = "[TOOL_CALLS]"},
    {.name = "gemma4",
     .example = R"(<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>)",
     .openers = kGemmaOpeners,
     .before_name = "call:",
     .after_name = kGemmaAfterName,
     .arguments = ArgumentSyntax::Gemma,
     .after_arguments = "<tool_call|>",
     .separator = "<|tool_call>call:"},
    {.name = "harmony",
     .example = R"(to=functions.f<|channel|>commentaryjson<|message|>{"k":"v"}<|call|>)",
     .openers = kHarmonyOpeners,
     .before_name = "to=functions.",
     .after_name = kHarmonyAfterName},
};

// A model that was not trained to call closes a list far more surely than it ends its turn after a tag.
constexpr Opener kGenericOpeners[] = {{"<tool_call>", R"([{"name": ")"}};
constexpr CallSyntax kGenericSyntax = {.name = "generic",
                                       .openers = kGenericOpeners,
                                       .before_name = kJsonName,
                                       .after_name = kJsonArguments,
                                       .after_arguments = "}",
                                       .separator = R"(, {"name": ")",
                                       .closer = "]</tool_call>"};

constexpr ThinkingSyntax kHarmonyThinking = {"<|channel|>analysis<|message|>", harmony::kEnd, "<|start|>assistant"};
constexpr ThinkingSyntax kThinkingSyntaxes[] = {
    {"<|channel>thought", "<channel|>", ""},
    {"[THINK]", "[/THINK]", ""},
    {"<seed:think>", "</seed:think>", ""},
    {"<think>", "</think>", "\n\n"},
};

constexpr std::string_view kMarkerTokens[] = {
    "<think>",     "</think>",        "[THINK]",         "[/THINK]",     "<seed:think>",  "</seed:think>",
    "<tool_call>", "</tool_call>",    "<|python_tag|>",  "[TOOL_CALLS]", "[ARGS]",        "<|channel>",
    "<channel|>",  "<|tool_call>",    "<tool_call|>",    kGemmaQuote,    "<|constrain|>", harmony::kStart,
    harmony::kEnd, harmony::kChannel, harmony::kMessage,
};

}  // namespace

std::span<const CallSyntax> call_syntaxes() {
  return kCallSyntaxes;
}

const CallSyntax& generic_call_syntax() {
  return kGenericSyntax;
}

bool is_harmony(const CallSyntax* syntax) {
  return syntax != nullptr && syntax->name == "harmony";
}

const ThinkingSyntax* find_thinking_syntax(std::string_view source, const CallSyntax* calls) {
  if (is_harmony(calls)) return &kHarmonyThinking;
  for (const ThinkingSyntax& syntax : kThinkingSyntaxes) {
    if (source.find(syntax.open) != source.npos || source.find(syntax.close) != source.npos) return &syntax;
  }
  return nullptr;
}

bool is_answer_marker(std::string_view spelling) {
  return std::ranges::count(kMarkerTokens, spelling) > 0;
}

bool is_tool_name_character(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         (character >= '0' && character <= '9') || std::string_view("_-.:/").find(character) != std::string_view::npos;
}

}  // namespace tickwise
