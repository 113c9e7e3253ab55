#pragma once

#include "backends/ggml/devices.h"

namespace tickwise::ggml {

// What the ops that read one set of keys and values ask of the attention kernel.
struct HeadUse {
  ggml_type type = GGML_TYPE_F16;
  int size = 0;
  int kv_heads = 0;
  int query_heads = 0;
  bool has_softcap = false;
};

// How a device holds those heads.
struct HeadFormat {
  int size = 0;          // Filled up with zeros to whole blocks, and to a size that there is a kernel for.
  bool by_rows = false;  // The kernel reads a pool through a list of rows. Otherwise they are gathered first.
};

// Throws Status::Unimplemented if no size will do.
HeadFormat choose_head_format(const Device& device, const HeadUse& use);

// The fewest positions that attention over the cache is padded to. Longer spans are multiples of half of it.
int shortest_span(const Device& device);

}  // namespace tickwise::ggml
