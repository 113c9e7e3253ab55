#pragma once

#include <memory>

#include "compute/isa.h"
#include "compute/thread_pool.h"
#include "program/backend.h"
#include "program/program.h"

namespace tickwise {

// Where programs run: an instruction set, and the threads that all models share.
class Device {
 public:
  Device(Isa isa, int threads) : isa_(isa), pool_(threads, place_by_topology(threads)) {}

  Isa isa() const { return isa_; }
  int threads() const { return pool_.size(); }
  ThreadPool& pool() { return pool_; }

  BackendFootprint footprint(const Program& program, const BackendOptions& options) const;
  std::unique_ptr<Backend> make_backend(Program program, const BackendOptions& options);

 private:
  Isa isa_;
  ThreadPool pool_;
};

}  // namespace tickwise
