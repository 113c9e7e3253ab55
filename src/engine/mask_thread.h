#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "engine/choice.h"

namespace tickwise {

// Builds the masks of a step's constrained choices while the model runs. It is only a head start: a choice that it has
// not reached builds its own when it draws.
class MaskThread {
 public:
  struct Job {
    Choice* choice;
    std::span<const Token> guesses;
  };

  struct Stop {
    void operator()(MaskThread* thread) const;
  };
  // Until it is gone, nobody else may touch the jobs' choices. Its end waits for the job that has begun.
  using Work = std::unique_ptr<MaskThread, Stop>;

  MaskThread();
  ~MaskThread();

  Work start(std::vector<Job> jobs);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Job> jobs_;  // That have not begun.
  bool busy_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tickwise
