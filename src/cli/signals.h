#pragma once

#include <functional>
#include <initializer_list>

namespace tickwise::cli {

// From now until the process ends, calls `handler` on an ordinary thread for each of these signals.
// Call it before any other thread starts: only threads that inherit this one's mask leave the signals alone.
void handle_signals(std::initializer_list<int> signals, std::function<void(int signal)> handler);

// As a shell reports a process that the signal ended.
constexpr int exit_status_for(int signal) {
  return 128 + signal;
}

}  // namespace tickwise::cli
