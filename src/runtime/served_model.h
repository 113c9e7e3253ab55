#pragma once

#include <memory>

#include "models/purpose.h"
#include "runtime/model_text.h"
#include "tickwise/stats.h"

namespace tickwise {

namespace grammar {
class Compiler;
}

// What a caller's thread needs of a loaded model to prepare its requests. A copy may outlive the weights.
struct ServedModel {
  ModelInfo info;
  std::shared_ptr<const ModelText> text;
  Purpose purpose;
  std::shared_ptr<grammar::Compiler> grammars;
};

}  // namespace tickwise
