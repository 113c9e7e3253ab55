#include "cli/signals.h"

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace tickwise::cli {

void handle_signals(std::initializer_list<int> signals, std::function<void(int signal)> handler) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  std::thread([set, handler = std::move(handler)] {
    for (int signal = 0; sigwait(&set, &signal) == 0;) handler(signal);
  }).detach();
}

}  // namespace tickwise::cli
