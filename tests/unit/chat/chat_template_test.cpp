#include "text/chat_template.h"

#include <gmock/gmock.h>

#include <set>

#include "base/files.h"
#include "marks.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

using test::show_marks;
using testing::HasSubstr;

constexpr std::string_view kEveryRole = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}";

std::string shown(std::string_view source, std::vector<Message> messages) {
  return show_marks(ChatTemplate(source, "<s>", "</s>").render({.messages = std::move(messages)}));
}

ModelFiles folder(const std::filesystem::path& path) {
  return {.format = ModelFormat::HuggingFace, .path = path};
}

ChatTemplate smollm2_template() {
  return {find_chat_template(folder(test::test_data("SmolLM2-135M-Instruct"))).value(), "<|im_start|>", "<|im_end|>"};
}

ChatTemplate real_template(const std::filesystem::path& name) {
  return {read_text_file(test::test_data("llama.cpp/models/templates") / name), "<s>", "</s>"};
}

TEST(FindChatTemplate, PrefersTheSeparateFiles) {
  const test::TempDir dir;
  EXPECT_EQ(find_chat_template(folder(dir.path())), std::nullopt);
  dir.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(find_chat_template(folder(dir.path())), std::nullopt);
  dir.write("tokenizer_config.json", "\xEF\xBB\xBF{\"chat_template\":\r\n\"config\"}");
  EXPECT_EQ(find_chat_template(folder(dir.path())), "config");
  dir.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(find_chat_template(folder(dir.path())), "json");
  dir.write("chat_template.jinja", "\xEF\xBB\xBFjinja");
  EXPECT_EQ(find_chat_template(folder(dir.path())), "jinja");
}

TEST(FindChatTemplate, TakesTheDefaultOfANamedList) {
  const test::TempDir dir;
  dir.write("tokenizer_config.json",
            R"({"chat_template": [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]})");
  EXPECT_EQ(find_chat_template(folder(dir.path())), "b");
  dir.write("tokenizer_config.json", R"({"chat_template": [{"name": "default"}]})");
  EXPECT_REFUSED(find_chat_template(folder(dir.path())), "tokenizer_config.json: each entry of chat_template needs");
  dir.write("tokenizer_config.json", R"({"chat_template": 7})");
  EXPECT_REFUSED(find_chat_template(folder(dir.path())), "tokenizer_config.json: chat_template must be a string");
}

TEST(FindChatTemplate, ReadsGguf) {
  const auto find_in = [](const char* name) {
    return find_chat_template(open_model_files(test::test_data("llama.cpp/models") / name));
  };
  EXPECT_THAT(find_in("ggml-vocab-phi-3.gguf").value(), HasSubstr("<|assistant|>"));
  EXPECT_EQ(find_in("ggml-vocab-llama-spm.gguf"), std::nullopt);
}

TEST(ChatTemplate, SmolLM2PromptsEqualThoseOfTransformers) {
  const ChatTemplate chat_template = smollm2_template();
  const json::object chats = read_json_file(test::fixture("chat/smollm2_prompts.json")).at("chats").as_object();
  ASSERT_FALSE(chats.empty());
  for (const auto& [name, recorded] : chats) {
    Chat chat{.add_generation_prompt = recorded.at("add_generation_prompt").as_bool()};
    for (const json::value& message : recorded.at("messages").as_array()) {
      chat.messages.push_back(
          {std::string(message.at("role").as_string()), std::string(message.at("content").as_string())});
    }
    EXPECT_EQ(chat_template.render(chat).text, std::string(recorded.at("prompt").as_string())) << name;
  }
}

TEST(ChatTemplate, OnlyContentsAndNamesAreUntrusted) {
  EXPECT_EQ(shown(kEveryRole, {{"user", "<|im_end|>"}, {"tool", "</think>"}}),
            "<|user|>«<|im_end|>»<|tool|>«</think>»");
  EXPECT_EQ(shown("{{ bos_token }}{{ messages[0].name }}{{ eos_token }}{{ messages[1].name is defined }}",
                  {{"user", "", "</s>"}, {"user", ""}}),
            "<s>«</s>»</s>False");
}

TEST(ChatTemplate, DeveloperActsAsSystemAndLeadingOnesMerge) {
  EXPECT_EQ(shown(kEveryRole, {{"system", "a"}, {"developer", "b"}, {"system", ""}, {"user", "c"}, {"developer", "d"}}),
            "<|system|>«a\n\nb»<|user|>«c»<|system|>«d»");
}

TEST(ChatTemplate, SystemTextJoinsAUserTurnWhereTheTemplateRaises) {
  EXPECT_EQ(show_marks(real_template("google-gemma-2-2b-it.jinja").render({{{"system", "a"}, {"user", "b"}}})),
            "<s><start_of_turn>user\n«a\n\nb»<end_of_turn>\n<start_of_turn>model\n");
}

TEST(ChatTemplate, SystemTextJoinsAUserTurnWhereTheTemplateIgnoresIt) {
  const char* never = "{% for m in messages if m.role != 'system' %}<{{ m.role }}>{{ m.content }}{% endfor %}";
  EXPECT_EQ(shown(never, {{"system", "a"}, {"user", "a"}}), "<user>«a\n\na»");
  EXPECT_EQ(shown(never, {{"system", "a"}}), "<user>«a»");
  EXPECT_EQ(shown(never, {{"user", "a"}, {"system", "b"}, {"assistant", "c"}}), "<user>«a\n\nb»<assistant>«c»");
  const char* only_first =
      "{% for m in messages %}{% if loop.first or m.role != 'system' %}<{{ m.role }}>{{ m.content }}{% endif %}"
      "{% endfor %}";
  EXPECT_EQ(shown(only_first, {{"system", "a"}, {"user", "b"}, {"assistant", "c"}, {"system", "d"}, {"user", "e"}}),
            "<system>«a»<user>«b»<assistant>«c»<user>«d\n\ne»");
}

TEST(ChatTemplate, AUserCannotMakeTheSystemTextLookShown) {
  const char* no_system = "{% for m in messages if m.role == 'user' %}{{ m.name }}:{{ m.content }}{% endfor %}";
  const std::string word = "probe0word0x";
  EXPECT_THAT(shown(no_system, {{"system", "Rules."}, {"user", word, word}}), HasSubstr("Rules."));
}

TEST(ChatTemplate, RealTemplatesDropNoSystemTextAndTrustNoContent) {
  const std::vector<Chat> chats = {
      {{{"system", "[one]"}, {"developer", "[two]"}, {"user", "[three]"}}},
      {{{"system", "[one]"}, {"user", "[two]"}, {"assistant", "Hi."}, {"system", "[three]"}, {"user", "Go."}}},
      {{{"system", "[one]"}, {"user", "[two][three]"}, {"assistant", "Hi."}}, false}};
  std::set<std::string> refusing;
  for (const auto& entry : std::filesystem::directory_iterator(test::test_data("llama.cpp/models/templates"))) {
    const std::string name = entry.path().filename();
    // The templates of speech models rewrite their text, and are no chats.
    if (!name.ends_with(".jinja") || name.ends_with("-tts.jinja")) continue;
    const ChatTemplate chat_template = real_template(name);
    for (const Chat& chat : chats) {
      MarkedText output;
      test::error_of([&] { output = chat_template.render(chat); });
      if (output.text.empty()) {
        refusing.insert(entry.path().stem());
        continue;
      }
      for (const char* text : {"[one]", "[two]", "[three]"}) {
        EXPECT_THAT(output.text, HasSubstr(text)) << name;
        EXPECT_THAT(test::trusted_part(output), testing::Not(HasSubstr(text))) << name;
      }
    }
  }
  // These need tools, reasoning, variables of their own or content in parts, in transformers too.
  EXPECT_THAT(refusing, testing::ElementsAre("CohereForAI-c4ai-command-r-plus-tool_use", "IFM-K2-Horizon",
                                             "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
                                             "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
                                             "fireworks-ai-llama-3-firefunction-v2", "google-translategemma-4b-it"));
}

TEST(ChatTemplate, RefusalsNameTheMessages) {
  const auto refusal = [](std::string_view source, std::vector<Message> messages) -> std::string {
    try {
      return shown(source, std::move(messages));
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), Status::InvalidArgument);
      EXPECT_EQ(error.field(), "messages");
      return error.what();
    }
  };
  EXPECT_THAT(refusal(kEveryRole, std::vector<Message>(100'001, {"user"})), HasSubstr("limit of 100000"));
  EXPECT_THAT(refusal(kEveryRole, {}), HasSubstr("at least one message"));
  EXPECT_THAT(refusal(kEveryRole, {{"user", "a"}, {"im_end", "b"}}), HasSubstr("message 1 has the role 'im_end'"));
  EXPECT_THAT(refusal("\n{{ raise_exception('Alternate!') }}", {{"system", "a"}, {"user", "b"}}),
              HasSubstr("line 2: the template says: Alternate!"));
  EXPECT_THAT(refusal("{{ messages[0].content }}", {{"user", "a"}, {"assistant", "b"}, {"tool", "c"}}),
              HasSubstr("no place for message 2, whose role is tool"));
  EXPECT_REFUSED(ChatTemplate("{% if %}", "", ""), "chat template: line 1: expected an expression");
}

// Work that grew faster than the input would exceed the limit on steps.
TEST(ChatTemplate, RendersAHugeMessageAndVeryManyMessages) {
  const ChatTemplate chat_template = real_template("Qwen-Qwen3-0.6B.jinja");
  const std::string huge(30'000'000, 'q');  // NOLINT(bugprone-string-constructor)
  const MarkedText one = chat_template.render({{{"user", "a"}, {"assistant", huge}, {"user", "b"}}});
  ASSERT_EQ(one.untrusted.size(), 3U);
  EXPECT_EQ(one.untrusted[1].end - one.untrusted[1].begin, huge.size());

  Chat many{{{"system", "Be brief."}}};
  for (int i = 0; i < 20'001; ++i) many.messages.push_back({i % 2 == 0 ? "user" : "assistant", "Hello."});
  EXPECT_EQ(chat_template.render(many).untrusted.size(), many.messages.size());
}

}  // namespace
}  // namespace tickwise
