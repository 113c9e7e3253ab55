"""The tiny random models that tiny_models.py records."""

from dataclasses import dataclass, field
from typing import Any

import tiny_layouts
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

# Where logits are recorded: both sides of page borders, of the windows' ends and of the attention kernel's spans.
SHORT = [0, 1, 6, 23, 24, 31, 32, 33, 63, 64, 70, 99]
LONG = [*SHORT, 511, 1030, 2047, 4001, 4099]
THREE_SPANS = [0, 1, 23, 24, 32, 70, 127, 128, 151, 299]
VOCABULARY = 512
BASICS = dict(num_hidden_layers=2, max_position_embeddings=8192, rms_norm_eps=0.01)


@dataclass
class Recipe:
    """A model as transformers saves it."""

    name: str
    model_type: str
    config: dict[str, Any]
    dtype: torch.dtype = torch.float16
    positions: list[int] = field(default_factory=lambda: SHORT)
    split: bool = False
    # Factors for the random weights whose names contain the key.
    gains: dict[str, float] = field(default_factory=dict)
    auto_class: Any = AutoModelForCausalLM

    def settings(self) -> dict[str, Any]:
        return BASICS | dict(vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2) | self.config


@dataclass
class Published(Recipe):
    """A model as its makers publish it: config.json has their spelling, and leaves much to the defaults."""

    positions: list[int] = field(default_factory=lambda: THREE_SPANS)
    layout: tiny_layouts.Layout | None = None
    # With this, the language model's settings go below `text_config`.
    vision: dict[str, Any] | None = None
    # Changes to the language model's settings, most of which GGUF cannot express. Each gets a last row of logits.
    variants: list[dict[str, Any]] = field(default_factory=list)
    # A second prompt, long enough for LongRoPE's other factors.
    long_positions: list[int] | None = None

    def settings(self) -> dict[str, Any]:
        text = dict(vocab_size=VOCABULARY) | self.config
        ids = dict(bos_token_id=1, eos_token_id=2, pad_token_id=0)
        if self.vision is None:
            return text | ids
        text_config = text | dict(model_type=f"{self.model_type}_text")
        tying = {key: text[key] for key in text.keys() & {"tie_word_embeddings"}}
        return dict(text_config=text_config, vision_config=self.vision) | tying | ids


@dataclass
class Mixed(Recipe):
    """A GGUF file alone, which llama-quantize makes Q4_K_M but for the tensors that are given a type."""

    types: dict[str, str] = field(default_factory=dict)


def sizes(width: int, mlp: int, heads: int, kv_heads: int, **more: Any) -> dict[str, Any]:
    return (
        dict(hidden_size=width, intermediate_size=mlp, num_attention_heads=heads, num_key_value_heads=kv_heads) | more
    )


LINEAR = dict(rope_type="linear", factor=4.0, rope_theta=10000.0)
LLAMA3 = dict(
    rope_type="llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=1024,
    rope_theta=50000.0,
)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=2048, rope_theta=100000.0)
TUNED_YARN = YARN | dict(beta_fast=16.0, beta_slow=2.0, attention_factor=1.3, truncate=False)
LAST_TWO_SLIDE = dict(num_hidden_layers=3, use_sliding_window=True, sliding_window=24, max_window_layers=1)

SERVED = Recipe("tiny-llama", "llama", sizes(64, 128, 4, 2), torch.bfloat16)
RECIPES = [
    SERVED,
    Recipe(
        "llama-linear", "llama", sizes(32, 40, 2, 2, attention_bias=True, rope_parameters=LINEAR), torch.float32, LONG
    ),
    Recipe(
        "llama3",
        "llama",
        sizes(32, 64, 2, 1, head_dim=32, tie_word_embeddings=True, rope_parameters=LLAMA3),
        positions=LONG,
    ),
    Recipe("mistral", "mistral", sizes(40, 72, 6, 2, head_dim=48, sliding_window=24), split=True),
    Recipe("qwen2", "qwen2", sizes(48, 64, 3, 1, tie_word_embeddings=True, **LAST_TWO_SLIDE)),
    Recipe("qwen2-yarn", "qwen2", sizes(32, 32, 2, 1, rope_parameters=YARN), positions=LONG),
    Recipe("qwen3", "qwen3", sizes(32, 96, 6, 3, head_dim=32, attention_bias=True, rope_parameters=TUNED_YARN)),
]
# Rows of 288 do not suit a K type, so llama-quantize falls back as it does for SmolLM2.
WIDE = sizes(256, 288, 4, 1, head_dim=64, tie_word_embeddings=True)
RARER_TYPES = dict(token_embd="iq4_xs", attn_q="q2_k", attn_k="q3_k", attn_v="q4_1", attn_output="q5_1") | dict(
    ffn_gate="iq4_nl", ffn_up="iq4_xs", ffn_down="mxfp4"
)
RECIPES += [
    Mixed("mixed-Q4_K_M", "qwen3", WIDE, types=dict(attn_k="q5_k", attn_output="q4_0")),
    Mixed("mixed-rarer-Q4_K_M", "qwen3", WIDE | dict(num_hidden_layers=1), types=RARER_TYPES),
]

SLIDING, FULL = "sliding_attention", "full_attention"

QWEN3_MOE = sizes(24, 40, 3, 1, head_dim=16, rope_theta=1e6, rope_scaling=None, **BASICS) | dict(
    num_experts=7, num_experts_per_tok=3, moe_intermediate_size=16, norm_topk_prob=True, sliding_window=None
)
MIXTRAL = sizes(32, 32, 2, 1, num_local_experts=4, num_experts_per_tok=2, rope_theta=1e6, sliding_window=None, **BASICS)

GEMMA = dict(head_dim=16, sliding_window=24)
# Or their layers magnify the rounding of the cache almost to the tests' bound.
DEEP_GAINS = {"embed_tokens.": 1.6}
GEMMA2 = sizes(24, 40, 4, 2, query_pre_attn_scalar=16, **GEMMA, **BASICS) | dict(
    num_hidden_layers=3, attn_logit_softcapping=2.5, final_logit_softcapping=4.0, rope_theta=10000.0
)
# GGUF takes every sixth layer for a full one.
GEMMA3 = sizes(24, 16, 2, 1, query_pre_attn_scalar=16, **GEMMA) | dict(
    num_hidden_layers=7, rope_scaling=dict(rope_type="linear", factor=8.0)
)
SIGLIP = dict(model_type="siglip_vision_model", image_size=32, patch_size=2, vision_use_head=False) | dict(
    hidden_size=4, intermediate_size=4, num_attention_heads=1, num_hidden_layers=1
)
GEMMA4_ROPES = {
    FULL: dict(rope_type="proportional", partial_rotary_factor=0.25, rope_theta=50000.0),
    SLIDING: dict(rope_type="default", rope_theta=1000.0),
}
GEMMA4 = GEMMA | BASICS | dict(global_head_dim=32, final_logit_softcapping=4.0, rope_parameters=GEMMA4_ROPES)
GEMMA4_DENSE = sizes(24, 16, 2, 1, **GEMMA4) | dict(
    num_hidden_layers=5,
    layer_types=[SLIDING, SLIDING, FULL, SLIDING, FULL],
    num_kv_shared_layers=2,
    use_double_wide_mlp=True,
    hidden_size_per_layer_input=8,
    vocab_size_per_layer_input=VOCABULARY,
    num_global_key_value_heads=None,
)
GEMMA4_MOE = sizes(24, 40, 4, 2, **GEMMA4) | dict(
    layer_types=[SLIDING, FULL],
    attention_k_eq_v=True,
    num_global_key_value_heads=1,
    hidden_size_per_layer_input=0,
    use_bidirectional_attention="vision",
    enable_moe_block=True,
    num_experts=5,
    top_k_experts=2,
    moe_intermediate_size=16,
)
GEMMA4_VISION = sizes(4, 4, 1, 1, model_type="gemma4_vision", head_dim=4, num_hidden_layers=1) | dict(
    patch_size=2, position_embedding_size=4
)
# Gemma 4 does not scale its attention scores; its key norms are small instead.
GEMMA4_GAINS = {"k_norm": 0.3} | DEEP_GAINS

GPT_OSS = BASICS | dict(
    head_dim=16,
    layer_types=[SLIDING, FULL],
    sliding_window=24,
    num_local_experts=4,
    num_experts_per_tok=2,
    swiglu_limit=7.0,
    rope_theta=150000,
    rope_scaling=dict(
        rope_type="yarn",
        factor=32.0,
        original_max_position_embeddings=256,
        beta_fast=32.0,
        beta_slow=1.0,
        truncate=False,
    ),
)
MXFP4 = dict(
    quant_method="mxfp4",
    modules_to_not_convert=["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"],
)
# So that the experts reach their limit, and a sink weighs as much as many keys.
GPT_OSS_GAINS = {"gate_up_proj": 5.0, "down_proj": 0.1, "down_proj_bias": 10.0, "sinks": 4.0}

# Phi-4-mini's shape of Phi-3: 12 of a head's 16 values rotate.
PHI3 = sizes(48, 40, 3, 1, partial_rotary_factor=0.75, tie_word_embeddings=True, sliding_window=100, **BASICS) | dict(
    rope_theta=10000.0,
    original_max_position_embeddings=320,
    rope_scaling=dict(
        type="longrope", short_factor=[1.0, 1.1, 1.3, 1.6, 2.0, 2.5], long_factor=[1.2, 1.9, 3.5, 8.0, 17.0, 30.0]
    ),
)
# The converter assumes for these two that the MLP is four times the width, and that no heads share keys.
PHI2 = sizes(32, 128, 2, 2, partial_rotary_factor=0.375, layer_norm_eps=0.01, rope_theta=10000.0, num_hidden_layers=2)
GPT2 = dict(n_embd=32, n_head=2, n_layer=2, n_positions=320, n_ctx=320, layer_norm_epsilon=0.01)

RECIPES += [
    Published("qwen3moe", "qwen3_moe", QWEN3_MOE, torch.bfloat16, variants=[dict(norm_topk_prob=False)]),
    Published("mixtral", "mixtral", MIXTRAL, variants=[dict(sliding_window=24)]),
    Published(
        "gemma2",
        "gemma2",
        GEMMA2,
        variants=[
            dict(query_pre_attn_scalar=40),
            dict(attn_logit_softcapping=None),
            dict(final_logit_softcapping=None),
        ],
    ),
    Published(
        "gemma3",
        "gemma3",
        GEMMA3,
        gains=DEEP_GAINS,
        vision=SIGLIP,
        layout=tiny_layouts.gemma3_names,
        variants=[
            dict(query_pre_attn_scalar=40),
            dict(sliding_window_pattern=2),
            dict(rope_local_base_freq=500.0, rope_theta=20000.0),
        ],
    ),
    Published(
        "gemma4",
        "gemma4",
        GEMMA4_DENSE,
        gains=GEMMA4_GAINS,
        vision=GEMMA4_VISION,
        layout=tiny_layouts.with_unused_keys_and_values,
        variants=[dict(final_logit_softcapping=None)],
    ),
    Published("gemma4-moe", "gemma4", GEMMA4_MOE, gains=GEMMA4_GAINS, vision=GEMMA4_VISION),
    Published(
        "gpt-oss",
        "gpt_oss",
        sizes(32, 64, 3, 1, quantization_config=MXFP4, **GPT_OSS),
        torch.bfloat16,
        gains=GPT_OSS_GAINS,
        layout=tiny_layouts.mxfp4_experts,
    ),
    Published(
        "gpt-oss-float",
        "gpt_oss",
        sizes(24, 16, 4, 2, **GPT_OSS),
        gains=GPT_OSS_GAINS,
        variants=[dict(swiglu_limit=3.0)],
    ),
    Published(
        "phi3",
        "phi3",
        PHI3,
        gains={"qkv_proj": 1.3},
        variants=[dict(rope_scaling=None), dict(rope_scaling=None, partial_rotary_factor=1.0, sliding_window=None)],
        long_positions=[1, 70, 319, 320, 420],
    ),
    Published("phi2", "phi", PHI2),
    Published(
        "gpt2",
        "gpt2",
        GPT2,
        gains={"wte": 2.0, "wpe": 2.0, "c_attn": 1.4},
        variants=[dict(scale_attn_weights=False), dict(scale_attn_by_inverse_layer_idx=True)],
    ),
]

LINEAR_ATTENTION = "linear_attention"
QWEN35_ROPE = dict(
    rope_type="default", rope_theta=1000.0, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True
)
QWEN35 = BASICS | dict(head_dim=32, rope_parameters=QWEN35_ROPE, attn_output_gate=True, mtp_num_hidden_layers=1)
QWEN35 |= dict(linear_conv_kernel_dim=4, linear_num_key_heads=2, linear_key_head_dim=16)
QWEN35_DENSE = sizes(32, 32, 2, 1, **QWEN35) | dict(
    num_hidden_layers=4, full_attention_interval=4, linear_num_value_heads=6, linear_value_head_dim=16
)
# Unlike the published ones, it ends in a recurrent layer, and its value heads are larger than its key heads.
QWEN35_MOE = QWEN35 | dict(
    hidden_size=24,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_hidden_layers=3,
    layer_types=[LINEAR_ATTENTION, FULL, LINEAR_ATTENTION],
    linear_num_value_heads=4,
    linear_value_head_dim=32,
    num_experts=5,
    num_experts_per_tok=2,
    moe_intermediate_size=16,
    shared_expert_intermediate_size=40,
    tie_word_embeddings=True,
)
QWEN35_VISION = dict(depth=1, hidden_size=4, intermediate_size=4, num_heads=1, out_hidden_size=4) | dict(
    patch_size=2, spatial_merge_size=1, num_position_embeddings=4
)
RECIPES += [
    Published(
        name,
        model_type,
        config,
        torch.bfloat16,  # As published. In float16, the converter would round its norms and rates.
        gains={"A_log": -3.5},  # A head's state then lasts from a few tokens to hundreds.
        auto_class=AutoModelForImageTextToText,
        vision=QWEN35_VISION,
        layout=tiny_layouts.with_prediction_layer,
    )
    for name, model_type, config in (("qwen35", "qwen3_5", QWEN35_DENSE), ("qwen35moe", "qwen3_5_moe", QWEN35_MOE))
]
