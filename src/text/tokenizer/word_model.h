#pragma once

#include <vector>

#include "text/tokenizer/pre_tokenizer.h"
#include "tickwise/request.h"

namespace tickwise {

// The algorithm that turns words into tokens. It yields no marker that text could spell in another way.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `tokens`.
  virtual void encode(const Words& words, std::vector<Token>& tokens) const = 0;
};

}  // namespace tickwise
