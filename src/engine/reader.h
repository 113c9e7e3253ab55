#pragma once

#include <memory>

#include "engine/channel.h"
#include "engine/prepared_request.h"
#include "tickwise/engine.h"

namespace tickwise {

// The caller's end of a request. It turns the channel's tokens into events, on the thread that reads them.
std::unique_ptr<Generation> make_reader(std::shared_ptr<const PreparedRequest> request,
                                        std::shared_ptr<Channel> channel);

}  // namespace tickwise
