#pragma once

#include <optional>

#include "server/http/message.h"

namespace tickwise::server {

// The page at / or one of its files under /dashboard/, if the request is for one. It is no Route, because the page
// must load without a key and without an engine: it is what asks for the one and says that the other is loading.
std::optional<http::Response> dashboard_file(const http::RequestHead& head);

}  // namespace tickwise::server
