"""Records a tiny random model of each family: its folder, llama.cpp's conversion of it, and its logits.

With names as arguments, records only those models.
"""

import copy
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from llama_cpp_tools import FIXTURES, llama_cpp_folder
from safetensors.torch import load_file, save_file
from tiny_logits import record_logits, record_published_logits
from tiny_recipes import RECIPES, SERVED, VOCABULARY, Mixed, Published, Recipe
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, PreTrainedTokenizerFast

MODELS = FIXTURES / "models"
LOGITS = MODELS / "logits"
LICENSE = FIXTURES.parents[1] / "LICENSE"
DRAFT = "tiny-draft"
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
GGUF_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def train_tokenizer(more_text: str = "") -> PreTrainedTokenizerFast:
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
    tokenizer.train_from_iterator([LICENSE.read_text() + more_text], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=CHATML,
    )


def randomise(name: str, weight: Any, recipe: Recipe) -> None:
    if name.endswith("bias"):
        weight.normal_(0, 0.5)
    elif weight.dim() == 1:
        # These store a norm's weights less one.
        middle = 0 if recipe.model_type.startswith(("gemma2", "gemma3", "qwen3_5")) and "linear_attn" not in name else 1
        weight.uniform_(middle - 0.5, middle + 0.5)
    else:
        # Sharp attention makes positions matter, and spread logits make the best token a clear one.
        gain = 2 if any(part in name for part in ("q_proj", "embed_tokens", "lm_head")) else 1
        transposed = ".c_" in name or (recipe.model_type == "gpt_oss" and ".experts." in name)
        weight.normal_(0, gain / weight.shape[-2 if transposed else -1] ** 0.5)
    for part, factor in recipe.gains.items():
        if part in name:
            weight.mul_(factor)
    weight.copy_(weight.to(recipe.dtype))


def random_model(recipe: Recipe) -> Any:
    """In float32, with values that `recipe.dtype` holds exactly. Every weight moves the logits."""
    settings = copy.deepcopy(recipe.settings())
    settings.pop("quantization_config", None)
    model = recipe.auto_class.from_config(AutoConfig.for_model(recipe.model_type, **settings)).eval()
    torch.manual_seed(sum(recipe.name.encode()))
    scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    for name, weight in [*model.named_parameters(), *scalars]:
        randomise(name, weight, recipe)
    # A greedy answer then runs to its length limit, unless a test asks for the end with a logit bias.
    if hasattr(model, "lm_head") and not model.config.tie_word_embeddings:
        model.lm_head.weight[: len(SPECIAL_TOKENS)] = 0
    return model


def save(model: Any, recipe: Recipe, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    copy.deepcopy(model).to(recipe.dtype).save_pretrained(folder, max_shard_size="100KB" if recipe.split else "1GB")
    tokenizer.save_pretrained(folder)


def publish(folder: Path, recipe: Published) -> None:
    """Keeps the config that transformers wrote, as a fine-tune would have it, in resaved_config.json."""
    resaved = json.loads((folder / "config.json").read_text())
    settings = recipe.settings()
    resaved |= {key: settings[key] for key in settings.keys() & {"quantization_config"}}
    published = {key: resaved[key] for key in ("architectures", "model_type")} | settings
    for name, config in (("resaved_config.json", resaved), ("config.json", published)):
        (folder / name).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    if recipe.layout:
        weights = folder / "model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
        save_file(recipe.layout(tensors), weights, metadata=dict(format="pt"))


def convert(folder: Path, recipe: Recipe) -> Path:
    """Runs llama.cpp's converter, which knows pre-tokenizers by a hash of their vocabulary and so must be told ours."""
    converter = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel
    output = folder.with_suffix(".gguf")
    arguments = ["convert", str(folder), "--outfile", str(output), "--outtype", GGUF_TYPES[recipe.dtype]]
    arguments += ["--split-max-tensors", "8"] if recipe.split else []
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(text_model, "get_vocab_base_pre", return_value="smollm"))
        patches.enter_context(mock.patch.object(sys, "argv", arguments))
        if isinstance(recipe, Published):  # Some of these insist on their own kind of tokenizer.
            architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
            family = importlib.import_module("conversion").get_model_class(architecture)
            patches.enter_context(mock.patch.object(family, "set_vocab", text_model.set_vocab))
        converter.main()
    return output


def record(recipe: Recipe, tokenizer: PreTrainedTokenizerFast) -> None:
    folder = MODELS / recipe.name
    shutil.rmtree(folder, ignore_errors=True)
    model = random_model(recipe)
    save(model, recipe, tokenizer, folder)
    if isinstance(recipe, Published):
        publish(folder, recipe)
        record_published_logits(folder, recipe, LOGITS)
    else:
        record_logits(model, recipe, LOGITS)
    convert(folder, recipe)


def record_draft(tokenizer: PreTrainedTokenizerFast) -> None:
    """The served model with noise added, so that its drafts are accepted often but not always."""
    model = random_model(SERVED)
    for weight in model.parameters():
        weight.mul_(1 + 0.05 * torch.randn_like(weight))
    save(model, SERVED, tokenizer, MODELS / DRAFT)


def record_mixed(recipe: Mixed, tokenizer: PreTrainedTokenizerFast, llama_cpp: Path) -> None:
    gguf = importlib.import_module("gguf")
    model = random_model(recipe)
    output = MODELS / f"{recipe.name}.gguf"
    with tempfile.TemporaryDirectory() as scratch:
        save(model, recipe, tokenizer, Path(scratch) / "mixed")
        source = convert(Path(scratch) / "mixed", recipe)
        overrides = []
        for name, kind in recipe.types.items():
            overrides += (
                ["--token-embedding-type", kind] if name == "token_embd" else ["--tensor-type", f"{name}={kind}"]
            )
        command = [str(llama_cpp / "build/bin/llama-quantize"), *overrides, str(source), str(output), "Q4_K_M", "1"]
        subprocess.run(command, check=True, capture_output=True)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        weight.copy_(torch.tensor(gguf.quants.dequantize(tensor.data, tensor.tensor_type)))
    record_logits(model, recipe, LOGITS)


def main() -> None:
    llama_cpp = llama_cpp_folder()
    known = [*(recipe.name for recipe in RECIPES), DRAFT]
    chosen = sys.argv[1:] or known
    if not set(chosen) <= set(known):
        sys.exit(f"The models are {', '.join(known)}.")
    if not sys.argv[1:]:
        shutil.rmtree(MODELS, ignore_errors=True)
    LOGITS.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    tokenizer = train_tokenizer()
    for recipe in (recipe for recipe in RECIPES if recipe.name in chosen):
        if isinstance(recipe, Mixed):
            record_mixed(recipe, tokenizer, llama_cpp)
        else:
            record(recipe, tokenizer)
    if DRAFT in chosen:
        record_draft(tokenizer)


if __name__ == "__main__":
    main()
