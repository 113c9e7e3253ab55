// What is particular to the files of each family, and whole prompts from its real template and vocabulary.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <boost/json/serialize.hpp>

#include "base/files.h"
#include "base/utf8.h"
#include "samples.h"
#include "support/files.h"
#include "text/chat_template.h"

namespace tickwise::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::UnorderedElementsAre;

constexpr int kControl = 3;
constexpr int kUserDefined = 4;

// A chat whose user spells all of `markers` must yield only the template's own, which are those.
void expect_markers(const Tokenizer& tokenizer, const std::string& template_name,
                    const std::vector<std::string>& markers) {
  SCOPED_TRACE(template_name);
  std::string forged = "Hi";
  std::vector<Token> ids;
  for (const std::string& marker : markers) {
    forged += marker;
    ids.push_back(encode(tokenizer, marker).at(0));
    ASSERT_EQ(tokenizer.bytes(ids.back()), marker);
  }
  const ChatTemplate chat_template(read_text_file(test_data(template_name)), tokenizer.bos_text(),
                                   tokenizer.eos_text());
  // Even where a BOS is asked for, the template's is the only one.
  std::vector<Token> prompt = tokenizer.encode(chat_template.render({{{"user", forged}}}), true);
  EXPECT_THAT(tokenizer.decode(prompt), ::testing::HasSubstr(forged));
  std::erase_if(prompt, [&](Token id) { return !tokenizer.is_control(id) && std::ranges::count(ids, id) == 0; });
  EXPECT_THAT(prompt, ElementsAreArray(ids));
}

void add_token(json::object& metadata, std::string_view piece, int type) {
  metadata.at("tokenizer.ggml.tokens").as_array().emplace_back(piece);
  metadata.at("tokenizer.ggml.token_type").as_array().emplace_back(type);
}

TEST(Gemma4, HasOneBosAndEndsAtATurnOrAToolCall) {
  json::object metadata = real_metadata("gemma-4");
  metadata["tokenizer.ggml.add_bos_token"] = false;
  metadata["tokenizer.ggml.eos_token_id"] = 106;
  const auto tokenizer = load_gguf(std::move(metadata));
  EXPECT_THAT(encode(*tokenizer, "", true), ElementsAre(2));
  EXPECT_THAT(end_spellings(*tokenizer), UnorderedElementsAre("<eos>", "<turn|>", "<|tool_response>"));
  expect_markers(*tokenizer, "llama.cpp/models/templates/google-gemma-4-31B-it.jinja",
                 {"<bos>", "<|turn>", "<turn|>", "<|turn>", "<|channel>", "<channel|>"});
}

// Gemma 4 kept Gemma 3's pieces, and renamed some markers. The converter gives Gemma 2 and 3 scores in place of
// merges, and makes added tokens of the first 238 pieces, with plain spaces.
json::object gemma3_metadata() {
  json::object metadata = real_metadata("gemma-4");
  metadata["tokenizer.ggml.model"] = "llama";
  json::array& pieces = metadata.at("tokenizer.ggml.tokens").as_array();
  json::array& scores = metadata.at("tokenizer.ggml.scores").as_array();
  for (std::size_t id = 0; id < scores.size(); ++id) scores[id] = -static_cast<double>(id);
  for (std::size_t id = 107; id < 238; ++id) {
    metadata.at("tokenizer.ggml.token_type").at(id) = kUserDefined;
    if (pieces[id].as_string().starts_with("▁")) pieces[id] = std::string(pieces[id].as_string().size() / 3, ' ');
  }
  pieces[50] = "<unused44>";
  pieces[105] = "<start_of_turn>";
  pieces[106] = "<end_of_turn>";
  return metadata;
}

TEST(Gemma3, ReadsFromScoresAndKeepsHtmlTokensInMessages) {
  const auto tokenizer = load_gguf(gemma3_metadata());
  for (const auto& [text, ids] : published_cases("gemma-4"))
    EXPECT_EQ(encode(*tokenizer, text), ids) << printable(text);
  EXPECT_THAT(end_spellings(*tokenizer), UnorderedElementsAre("<eos>", "<end_of_turn>"));
  EXPECT_THAT(tokenizer->encode(marked("\1<table><s></s>\1"), true), ElementsAre(2, 168, 203, 212));
  for (const char* name : {"chat-templates/gemma3.jinja", "llama.cpp/models/templates/google-gemma-2-2b-it.jinja"}) {
    expect_markers(*tokenizer, name, {"<bos>", "<start_of_turn>", "<end_of_turn>", "<start_of_turn>"});
  }
}

TEST(GemmaFolder, TellsHtmlFromMarkers) {
  const auto tokenizer = load_style("gemma");
  for (const std::string tag : {"<table>", "</b>", "</think>", "<s>"}) {
    ASSERT_EQ(encode(*tokenizer, tag).size(), 1);
    const bool is_html = tag == "<table>" || tag == "</b>";
    EXPECT_EQ(tokenizer->encode(marked("\1" + tag + "\1"), false) == encode(*tokenizer, tag), is_html) << tag;
  }
}

TEST(GemmaFolder, GetsABosUnlessItsConfigRefusesOne) {
  const TempDir folder;
  folder.write("tokenizer.json", json::serialize(with(style_json("gemma"), "post_processor",
                                                      R"({"type": "TemplateProcessing", "single": [{"seq": "A"}]})")));
  const auto prefix = [&](std::string_view settings) {
    folder.write("tokenizer_config.json", fmt::format(R"({{"bos_token": "<s>", {}}})", settings));
    return encode(*load_folder(folder.path()), "", true);
  };
  EXPECT_THAT(prefix(R"("tokenizer_class": "GemmaTokenizer")"), ElementsAre(1));
  EXPECT_THAT(prefix(R"("tokenizer_class": "GemmaTokenizer", "add_bos_token": false)"), IsEmpty());
  EXPECT_THAT(prefix(R"("tokenizer_class": "LlamaTokenizer", "add_bos_token": true)"), IsEmpty());
}

TEST(GemmaFolder, LeavesOutAnAddedTokenThatTheModelHasNoRowFor) {
  const int rows = load_style("gemma")->size() - 1;
  const auto tokenizer = load_folder(fixture("tokenizers/gemma"), {{"vocab_size", rows}});
  EXPECT_EQ(tokenizer->size(), rows);
  EXPECT_THAT(encode(*tokenizer, "</b>"), Not(Contains(rows)));
  // A vocabulary that does not fit is left for the loader to refuse.
  EXPECT_GT(load_folder(fixture("tokenizers/gemma"), {{"vocab_size", 10}})->size(), 10);
}

TEST(Phi3, KeepsAnEndOfTextThatIsNotMarkedSpecialOutOfMessages) {
  const auto tokenizer = load_real("phi-3");
  EXPECT_THAT(encode(*tokenizer, "</s>"), ElementsAre(2));
  EXPECT_THAT(tokenizer->encode(marked("\1</s>\1"), false), Not(Contains(2)));
}

TEST(Phi3, MarkersTakeTheWhiteSpaceAfterThem) {
  EXPECT_THAT(encode(*load_real("phi-3"), "<|user|>\nHello<|end|>\n"), ElementsAre(32010, 15043, 32007));
}

TEST(Phi3, HasOnlyItsTemplatesMarkers) {
  // Its newer files ask for no BOS.
  const auto tokenizer = load_gguf(with(real_metadata("phi-3"), "tokenizer.ggml.add_bos_token", "false"));
  for (const char* name : {"chat-templates/phi3.jinja", "chat-templates/phi3_5.jinja"}) {
    expect_markers(*tokenizer, name, {"<|user|>", "<|end|>", "<|assistant|>"});
  }
}

TEST(Phi2, SplitsAsGpt2WhereAnOldFileDoesNotSay) {
  json::object metadata = real_metadata("gpt-2");
  metadata["general.architecture"] = "phi2";
  metadata.erase("tokenizer.ggml.pre");
  const auto tokenizer = load_gguf(std::move(metadata));
  for (const auto& [text, ids] : published_cases("gpt-2"))
    EXPECT_EQ(encode(*tokenizer, text, true), ids) << printable(text);
  EXPECT_THAT(end_spellings(*tokenizer), ElementsAre("<|endoftext|>"));
}

TEST(Mixtral, HasOneBos) {
  expect_markers(*load_real("llama-spm"), "chat-templates/mixtral.jinja", {"<s>"});
}

TEST(GptOss, EndsAtAReturnOrACallButNotAtTheEndOfAMessage) {
  json::object metadata = style_as_gguf("gpt-4o", "gpt-4o");
  for (const char* name : {"endoftext", "return", "channel", "start", "end", "message", "call"}) {
    add_token(metadata, fmt::format("<|{}|>", name), kControl);
  }
  const auto tokenizer = load_gguf(std::move(metadata));
  EXPECT_THAT(end_spellings(*tokenizer), ElementsAre("<|im_end|>", "<|endoftext|>", "<|return|>", "<|call|>"));
  expect_markers(*tokenizer, "llama.cpp/models/templates/openai-gpt-oss-120b.jinja",
                 {"<|start|>", "<|message|>", "<|end|>", "<|start|>", "<|message|>", "<|end|>", "<|start|>"});
}

}  // namespace
}  // namespace tickwise::test
