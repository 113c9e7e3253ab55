#pragma once

#include <functional>
#include <memory>

#include "cli/drawing.h"

namespace tickwise::cli {

// Takes over the terminal on standard output, and gives it back as it was: when destroyed, while suspended, and when
// `q` or a signal ends the process. Make it before any other thread starts (see handle_signals), and only once.
class FullScreen {
 public:
  // Called again when the window changes, on another thread, so it must own what it draws.
  using Picture = std::function<Lines(const Surface& surface)>;

  FullScreen();
  ~FullScreen();
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;

  void show(Picture picture);

 private:
  class State;
  std::shared_ptr<State> state_;  // Shared with threads that last as long as the process.
};

}  // namespace tickwise::cli
