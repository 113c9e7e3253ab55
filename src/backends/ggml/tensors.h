#pragma once

#include <ggml.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

// Tensors as descriptions, without their memory. Shapes are in ggml's order here: the first extent is a row's length.
namespace tickwise::ggml {

// Holds any number of tensors. It is passed where ggml asks for a context.
class Context {
 public:
  operator ggml_context*();

  // A graph with room for all tensors made here, and for those of other contexts that they read.
  ggml_cgraph* new_graph();
  std::size_t bytes() const;

 private:
  ggml_context* open(std::size_t bytes);

  std::vector<std::unique_ptr<ggml_context, void (*)(ggml_context*)>> blocks_;
};

// A contiguous tensor's bytes, as rows of another type.
ggml_tensor* reinterpreted(Context& context, ggml_tensor* rows, ggml_type type);

// One or more tensors, end to end along a dimension.
ggml_tensor* joined(Context& context, std::span<ggml_tensor* const> parts, int dimension);

// With each row cut or filled with zeros to this length.
ggml_tensor* with_row_length(Context& context, ggml_tensor* rows, int length);

}  // namespace tickwise::ggml
