#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/model_files.h"
#include "runtime/text_memory.h"
#include "text/chat_template.h"
#include "text/infill.h"
#include "text/tokenizer.h"
#include "tickwise/options.h"

namespace tickwise {

// The side of a model that callers' threads use. Immutable, and it may outlive the weights.
class ModelText {
 public:
  // Refuses a template or a sampling default in `options` that is faulty. The model's own only cost a warning.
  ModelText(const ModelFiles& files, const ModelOptions& options,
            std::shared_ptr<TextMemory> memory = std::make_shared<TextMemory>(UINT64_MAX));

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  // Shared by all models.
  TextMemory& memory() const { return *memory_; }
  const Sampling& sampling_defaults() const { return sampling_defaults_; }
  bool has_chat_template() const { return chat_template_.has_value(); }

  // Refuses when the model has no template that works.
  MarkedText render(const Chat& chat) const;
  // `prompt` is what `render` made of the chat.
  AnswerFormat answer_format(const Chat& chat, const MarkedText& prompt) const;
  // Refuses when the model cannot fill in the middle.
  const Infill& infill() const;

 private:
  std::unique_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<TextMemory> memory_;
  std::optional<Infill> infill_;
  Sampling sampling_defaults_;
  std::optional<ChatTemplate> chat_template_;
  std::string template_fault_ = "the model has no chat template";
};

// Refuses a draft model whose tokens do not mean what the target's do.
void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft);

}  // namespace tickwise
