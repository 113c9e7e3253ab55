#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "backends/ggml/batch_layout.h"
#include "backends/ggml/stream.h"
#include "backends/ggml/tensors.h"
#include "program/part.h"

namespace tickwise::ggml {

// Inputs go up in pieces of about this size, so a long mask needs no copy on the host.
inline constexpr std::size_t kInputStagingBytes = std::size_t{4} << 20;

// The work of one stretch for one shape of batch, and how each batch of that shape fills its inputs.
class Graph {
 public:
  // What an input holds, and up to three numbers that tell it from others of its kind.
  using InputName = std::pair<std::string_view, std::array<int, 3>>;
  template <class Value>
  using Fill = std::function<void(const BatchLayout& batch, int row, std::span<Value> values)>;

  Context context;

  // A tensor [columns, rows] of int, float or F16 bits. Layers that ask for the same name share it.
  template <class Value>
  ggml_tensor* input(const InputName& name, int columns, int rows, const std::type_identity_t<Fill<Value>>& fill) {
    Input& input = inputs_[name];
    if (input.tensor != nullptr) return input.tensor;
    constexpr bool kIsHalf = std::is_same_v<Value, std::uint16_t>;
    input.tensor = new_input(std::is_same_v<Value, int> ? GGML_TYPE_I32
                             : kIsHalf                  ? GGML_TYPE_F16
                                                        : GGML_TYPE_F32,
                             columns, rows);
    input.fill = [fill, columns](const BatchLayout& batch, int row, std::byte* bytes) {
      fill(batch, row, std::span(reinterpret_cast<Value*>(bytes), columns));
    };
    return input.tensor;
  }

  ggml_tensor* import_slot(Slot slot, int width, int padded_rows, bool only_logit_rows);
  void export_slot(Slot slot, ggml_tensor* rows, bool only_logit_rows);
  void set_result(ggml_tensor* rows);
  // Has it computed before whatever is added later. A write to a pool needs this, since no edge leads to its readers.
  void add_step(ggml_tensor* tensor) { steps_.push_back(tensor); }

  // After the last of those. Throws Status::Unimplemented if the device lacks a kernel for a node.
  void finish(const Device& device);

  ggml_cgraph* nodes() const { return nodes_; }
  std::size_t host_bytes() const;

  // Inside Stream::guard, once the graph has its scratch. `result` has room for the logit rows, and `staging` is kept
  // from run to run.
  StretchResult run(Stream& stream, const BatchLayout& batch, HostSlots slots, float* result,
                    std::vector<std::byte>& staging) const;

 private:
  struct Input {
    ggml_tensor* tensor = nullptr;
    std::function<void(const BatchLayout&, int, std::byte*)> fill;
  };

  struct Crossing {
    Slot slot;
    ggml_tensor* tensor;
    bool only_logit_rows;
  };

  ggml_tensor* new_input(ggml_type type, int columns, int rows);
  void keep(ggml_tensor* rows);

  std::map<InputName, Input> inputs_;
  std::vector<Crossing> imports_;
  std::vector<Crossing> exports_;
  ggml_tensor* result_ = nullptr;
  std::vector<ggml_tensor*> steps_;
  ggml_cgraph* nodes_ = nullptr;
  std::uint64_t serial_ = 0;
};

}  // namespace tickwise::ggml
