#pragma once

#include <optional>

#include "formats/model_files.h"
#include "models/sentence_transformers.h"
#include "tickwise/options.h"

namespace tickwise {

// What a model is for.
struct Purpose {
  Task task = Task::Generate;
  Pooling pooling = Pooling::Last;   // Unless it generates. A reranker's is Cls for an encoder, and Last for a decoder.
  bool normalizes = false;           // Its own pipeline scales each vector to unit length.
  bool lower_case = false;           // Its own pipeline lower-cases text before the tokenizer sees it.
  std::optional<int> longest_input;  // Tokens, control tokens included, where its files say.
  std::optional<AnswerTokens> answers;  // For a decoder that reranks with its own output matrix.
};

// From sentence-transformers' files in a folder, or from GGUF's keys. `task` and `pooling` are the user's overrides.
// Refuses a module or a pooling that we do not run.
Purpose read_purpose(const ModelFiles& files, bool is_encoder, std::optional<Task> task,
                     std::optional<Pooling> pooling);

}  // namespace tickwise
