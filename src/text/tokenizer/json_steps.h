#pragma once

#include "formats/fields.h"
#include "text/tokenizer/pipeline.h"

namespace tickwise {

// Reads the normalizer, pre_tokenizer, decoder and post_processor of a tokenizer.json that has a model. The pipeline
// has its vocabulary. Refuses an unknown kind of step by name. Returns whether the file says which tokens go
// round a text.
bool read_json_steps(const Fields& file, Pipeline& pipeline);

// The members of an array of objects. None if the key is absent.
std::vector<Fields> objects_in(const Fields& fields, std::string_view key);

}  // namespace tickwise
