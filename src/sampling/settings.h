#pragma once

#include "tickwise/request.h"

namespace tickwise {

// Refuses a value out of range, or a biased token outside the vocabulary. The error names the field.
void validate_sampling(const Sampling& sampling, int vocabulary_size);

// Fills what `sampling` leaves unset. A bias for any token replaces all the default biases.
Sampling with_defaults(Sampling sampling, const Sampling& defaults);

}  // namespace tickwise
