#include "cli/full_screen.h"

#include <fmt/core.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "cli/signals.h"

namespace tickwise::cli {
namespace {

// The alternate screen, the cursor and line wrapping.
constexpr std::string_view kTakeOver = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kGiveBack = "\x1b[?7h\x1b[?25h\x1b[?1049l";

// A terminal that has gone away is no error: SIGHUP follows.
void send(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

class FullScreen::State {
 public:
  void open() {
    const std::scoped_lock lock(mutex_);
    take_over();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    give_back();
  }

  void show(Picture picture) {
    const std::scoped_lock lock(mutex_);
    picture_ = std::move(picture);
    draw();
  }

  // Keeps the lock, so that nothing is drawn on the restored screen.
  [[noreturn]] void exit(int status) {
    const std::scoped_lock lock(mutex_);
    give_back();
    std::_Exit(status);
  }

  void on_signal(int signal) {
    if (signal != SIGWINCH && signal != SIGTSTP) exit(exit_status_for(signal));
    const std::scoped_lock lock(mutex_);
    if (signal == SIGTSTP && taken_) {
      give_back();
      std::raise(SIGSTOP);
      take_over();
    }
    draw();
  }

 private:
  void take_over() {
    if (termios modes{}; ::tcgetattr(STDIN_FILENO, &modes) == 0) {
      modes_before_ = modes;
      modes.c_lflag &= ~(ICANON | ECHO);
      modes.c_iflag &= ~IXON;  // Ctrl-S would block a write, and with it the way out.
      modes.c_cc[VMIN] = 1;
      modes.c_cc[VTIME] = 0;
      ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    send(kTakeOver);
    taken_ = true;
  }

  void give_back() {
    if (!taken_) return;
    if (modes_before_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*modes_before_);
    send(kGiveBack);
    taken_ = false;
  }

  void draw() const {
    if (!taken_ || !picture_) return;
    const Surface surface = surface_of(STDOUT_FILENO);
    Lines lines = picture_(surface);
    lines.resize(surface.rows);
    std::string frame;
    for (int row = 0; row < surface.rows; ++row) {
      frame += fmt::format("\x1b[{}H\x1b[K{}", row + 1, lines[row].render(surface.columns, surface.colour));
    }
    send(frame + "\x1b[H");
  }

  std::mutex mutex_;
  bool taken_ = false;
  std::optional<termios> modes_before_;  // Unset when standard input is no terminal.
  Picture picture_;
};

FullScreen::FullScreen() : state_(std::make_shared<State>()) {
  handle_signals({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH},
                 [state = state_](int signal) { state->on_signal(signal); });
  state_->open();
  if (::isatty(STDIN_FILENO) == 0) return;
  std::thread([state = state_] {
    for (char key = 0; ::read(STDIN_FILENO, &key, 1) == 1;) {
      if (key == 'q' || key == 'Q') state->exit(0);
    }
  }).detach();
}

FullScreen::~FullScreen() {
  state_->close();
}

void FullScreen::show(Picture picture) {
  state_->show(std::move(picture));
}

}  // namespace tickwise::cli
