#include "models/pre_norm.h"

namespace tickwise {

Model write_pre_norm_layers(Decoder& decoder, AttentionStyle attention, const RopeStyle& rope,
                            const FeedForward& feed_forward) {
  attention.rope = decoder.add_rope(decoder.config().layers[0].kv.head_size, rope);
  decoder.embed();
  for (int layer = 0; layer < decoder.config().layer_count(); ++layer) {
    add_attention(decoder, layer, attention, {.norm = attention_norm(decoder, layer)});
    decoder.add(feed_forward(decoder, layer, {.norm = feed_forward_norm(decoder, layer)}));
  }
  return decoder.finish();
}

}  // namespace tickwise
