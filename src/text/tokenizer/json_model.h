#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/fields.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {

// The model of a tokenizer.json, which outlives this view.
class JsonModel {
 public:
  // Refuses an unknown type by name.
  explicit JsonModel(const Fields& file);

  // By id, without the added tokens. An id that the file leaves out has an empty piece.
  std::vector<std::string_view> pieces() const;
  // The vocabulary starts with pieces().
  ModelSettings settings(const Vocabulary& vocabulary) const;

 private:
  Fields model_;
  std::string_view type_;
};

// What the tokenizer.json of a folder would hold that has only GPT-2's vocab.json and merges.txt.
json::object read_gpt2_files(const std::filesystem::path& folder, bool add_prefix_space);

}  // namespace tickwise
