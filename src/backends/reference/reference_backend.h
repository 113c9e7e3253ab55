#pragma once

#include <memory>

#include "program/part.h"

namespace tickwise {

// What quantised weights are multiplied by: the F32 activations, or those rounded to 8 bits as tuned kernels do.
enum class ProductInputs { Exact, Rounded };

// Plain scalar code on one thread: the oracle for the tuned kernels, and the fallback where they cannot run.
std::unique_ptr<Backend> make_reference_backend(Program program, const BackendOptions& options,
                                                ProductInputs inputs = ProductInputs::Exact);
std::unique_ptr<PartBackend> make_reference_part(Part part, const BackendOptions& options,
                                                 ProductInputs inputs = ProductInputs::Exact);

BackendFootprint reference_footprint(const Program& program, const BackendOptions& options);

}  // namespace tickwise
