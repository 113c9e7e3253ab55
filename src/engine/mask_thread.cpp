#include "engine/mask_thread.h"

#include <pthread.h>

#include <utility>

namespace tickwise {

MaskThread::MaskThread() : thread_([this] { run(); }) {}

MaskThread::~MaskThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

MaskThread::Work MaskThread::start(std::vector<Job> jobs) {
  if (jobs.empty()) return nullptr;
  {
    const std::lock_guard lock(mutex_);
    jobs_ = std::move(jobs);
  }
  changed_.notify_all();
  return Work(this);
}

void MaskThread::Stop::operator()(MaskThread* thread) const {
  std::unique_lock lock(thread->mutex_);
  thread->jobs_.clear();
  thread->changed_.wait(lock, [&] { return !thread->busy_; });
}

void MaskThread::run() {
  pthread_setname_np(pthread_self(), "tickwise-masks");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const Job job = jobs_.back();
    jobs_.pop_back();
    busy_ = true;
    lock.unlock();
    job.choice->prepare_masks(job.guesses);
    lock.lock();
    busy_ = false;
    changed_.notify_all();
  }
}

}  // namespace tickwise
