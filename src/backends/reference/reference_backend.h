#pragma once

#include <memory>

#include "program/backend.h"
#include "program/program.h"

namespace tickwise {

// Plain scalar code on one thread: the oracle for the tuned kernels, and the fallback where they cannot run.
std::unique_ptr<Backend> make_reference_backend(Program program, const BackendOptions& options);

BackendFootprint reference_footprint(const Program& program, const BackendOptions& options);

}  // namespace tickwise
