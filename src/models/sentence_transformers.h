#pragma once

#include <filesystem>
#include <optional>

#include "tickwise/request.h"

// The files in which sentence-transformers says what surrounds a model. Every error names the file.
namespace tickwise {

// What modules.json lists. A path is a module's folder.
struct SentenceModules {
  bool listed = false;  // The file is there.
  std::optional<std::filesystem::path> pooling;
  std::optional<std::filesystem::path> logit_score;
  bool normalizes = false;
};

// Refuses a module that we do not run, by name.
SentenceModules read_sentence_modules(const std::filesystem::path& folder);

Pooling read_pooling(const std::filesystem::path& module);

// A decoder's score is the logit of the first less that of the second.
struct AnswerTokens {
  int yes = 0;
  int no = 0;
};

AnswerTokens read_logit_score(const std::filesystem::path& module);

struct SentenceInput {
  std::optional<int> longest;  // Tokens, control tokens included.
  bool lower_case = false;
  bool as_message = false;  // A text goes through the chat template.
};

SentenceInput read_sentence_input(const std::filesystem::path& folder);

}  // namespace tickwise
