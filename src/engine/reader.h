#pragma once

#include <memory>

#include "engine/channel.h"
#include "engine/prepared_request.h"
#include "tickwise/engine.h"

namespace tickwise {

// The caller's end of a request. It turns the channel's tokens into events, on the thread that reads them.
std::unique_ptr<Generation> make_reader(std::shared_ptr<const PreparedRequest> request,
                                        std::shared_ptr<Channel> channel);

// What a reader's request and those before it in its batch hold for their echoes.
std::uint64_t echo_bytes_up_to(const Generation& reader);

}  // namespace tickwise
