"""Records a tiny random model of each family: as transformers saves it, as llama.cpp converts it, and its logits."""

import copy
import importlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from llama_cpp_tools import FIXTURES, llama_cpp_folder
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

MODELS = FIXTURES / "models"
VOCABULARY = 512
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Where logits are recorded: both sides of page borders and of the windows' ends.
SHORT = [0, 1, 6, 23, 24, 31, 32, 33, 63, 64, 70, 99]
LONG = [*SHORT, 511, 1030, 2047, 4001, 4099]
GGUF_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


@dataclass
class Recipe:
    name: str
    model_type: str
    config: dict[str, Any]
    dtype: torch.dtype = torch.float16
    positions: list[int] = field(default_factory=lambda: SHORT)
    split: bool = False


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
MIXED = Recipe("mixed-Q4_K_M", "qwen3", sizes(256, 288, 4, 1, head_dim=64, tie_word_embeddings=True))


def train_tokenizer() -> PreTrainedTokenizerFast:
    """SmolLM2's kind of tokenizer, trained on the licence."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([(FIXTURES.parents[1] / "LICENSE").read_text()], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=CHATML,
    )


def random_model(recipe: Recipe) -> Any:
    """In float32, with values that `recipe.dtype` holds exactly. Every weight moves the logits."""
    shared = dict(vocab_size=VOCABULARY, num_hidden_layers=2, max_position_embeddings=8192, rms_norm_eps=0.01)
    settings = copy.deepcopy(shared | dict(bos_token_id=1, eos_token_id=2) | recipe.config)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(recipe.model_type, **settings)).eval()
    torch.manual_seed(sum(recipe.name.encode()))
    for name, weight in model.named_parameters():
        if name.endswith("norm.weight"):
            weight.uniform_(0.5, 1.5)
        elif name.endswith("bias"):
            weight.normal_(0, 0.5)
        else:
            # Sharp attention makes positions matter, and spread logits make the best token a clear one.
            gain = 2 if any(part in name for part in ("q_proj", "embed_tokens", "lm_head")) else 1
            weight.normal_(0, gain / weight.shape[1] ** 0.5)
        weight.copy_(weight.to(recipe.dtype))
    # A greedy answer then runs to its length limit, unless a test asks for the end with a logit bias.
    if not model.config.tie_word_embeddings:
        model.lm_head.weight[: len(SPECIAL_TOKENS)] = 0
    return model


def save(model: Any, recipe: Recipe, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    copy.deepcopy(model).to(recipe.dtype).save_pretrained(folder, max_shard_size="100KB" if recipe.split else "1GB")
    tokenizer.save_pretrained(folder)


def convert(folder: Path, recipe: Recipe) -> Path:
    """Runs llama.cpp's converter, which knows pre-tokenizers by a hash of their vocabulary and so must be told ours."""
    converter = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel
    output = folder.with_suffix(".gguf")
    arguments = ["convert", str(folder), "--outfile", str(output), "--outtype", GGUF_TYPES[recipe.dtype]]
    arguments += ["--split-max-tensors", "8"] if recipe.split else []
    with (
        mock.patch.object(text_model, "get_vocab_base_pre", return_value="smollm"),
        mock.patch.object(sys, "argv", arguments),
    ):
        converter.main()
    return output


def without_windows(model: Any) -> Any:
    """The model that a GGUF file describes: the converter records no window for these families."""
    settings = model.config.to_dict() | dict(sliding_window=None, use_sliding_window=False)
    settings.pop("layer_types", None)
    plain = AutoModelForCausalLM.from_config(type(model.config).from_dict(settings)).eval()
    plain.load_state_dict(model.state_dict())
    return plain


def record_logits(model: Any, recipe: Recipe) -> None:
    tokens = torch.randint(VOCABULARY, (1, recipe.positions[-1] + 1))
    recorded = dict(tokens=tokens[0].float(), positions=torch.tensor(recipe.positions).float())
    recorded["logits"] = model(tokens).logits[0, recipe.positions]
    if getattr(model.config, "sliding_window", None):
        recorded["logits_without_windows"] = without_windows(model)(tokens).logits[0, recipe.positions]
    save_file(recorded, MODELS / "logits" / f"{recipe.name}.safetensors")


def record_draft(tokenizer: PreTrainedTokenizerFast) -> None:
    """The served model with noise added, so that its drafts are accepted often but not always."""
    model = random_model(SERVED)
    for weight in model.parameters():
        weight.mul_(1 + 0.05 * torch.randn_like(weight))
    save(model, SERVED, tokenizer, MODELS / "tiny-draft")


def record_mixed(tokenizer: PreTrainedTokenizerFast, llama_cpp: Path) -> None:
    gguf = importlib.import_module("gguf")
    model = random_model(MIXED)
    output = MODELS / f"{MIXED.name}.gguf"
    with tempfile.TemporaryDirectory() as scratch:
        save(model, MIXED, tokenizer, Path(scratch) / "mixed")
        source = convert(Path(scratch) / "mixed", MIXED)
        overrides = ["--tensor-type", "attn_k=q5_k", "--tensor-type", "attn_output=q4_0"]
        command = [str(llama_cpp / "build/bin/llama-quantize"), *overrides, str(source), str(output), "Q4_K_M", "1"]
        subprocess.run(command, check=True, capture_output=True)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        weight.copy_(torch.tensor(gguf.quants.dequantize(tensor.data, tensor.tensor_type)))
    record_logits(model, MIXED)


def main() -> None:
    llama_cpp = llama_cpp_folder()
    torch.set_grad_enabled(False)
    shutil.rmtree(MODELS, ignore_errors=True)
    (MODELS / "logits").mkdir(parents=True)
    tokenizer = train_tokenizer()
    for recipe in RECIPES:
        model = random_model(recipe)
        save(model, recipe, tokenizer, MODELS / recipe.name)
        convert(MODELS / recipe.name, recipe)
        record_logits(model, recipe)
    record_draft(tokenizer)
    record_mixed(tokenizer, llama_cpp)


if __name__ == "__main__":
    main()
