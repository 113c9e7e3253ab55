#pragma once

#include "server/fields.h"
#include "tickwise/request.h"

namespace tickwise::server {

// The sampling fields of a body, which have the same names in every dialect.
Sampling parse_sampling(const Fields& body);

}  // namespace tickwise::server
