"""Records tiny embedding and rerank models in both formats, and what these and two real ones make of a dozen texts."""

import json
import shutil
from pathlib import Path
from typing import Any

import encoder_tokenizers
import torch
from huggingface_hub import snapshot_download
from llama_cpp_tools import FIXTURES, llama_cpp_folder
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tiny_models import MODELS, convert, random_model, save
from tiny_recipes import Recipe, sizes
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has a population of about 3.7 million people.",
    "Berlin is well known for its museums.",
    "New York City is the most populous city in the United States.",
    "A man is eating a piece of bread.",
    "The cat sat on the mat.",
    "a",
    "Où est la bibliothèque? Le café est fermé.",
    "東京は日本の首都です。",
    "for (int i = 0; i < n; ++i) sum += x[i];",
    "YOU MAY OBTAIN A COPY OF THE LICENSE\nat no charge",
    "An emoji 🦜 and a number, 1234567890.",
    " ".join(f"{number} of the work, and" for number in range(26)),  # Past the attention kernel's first span.
]
POOLINGS = dict(mean="mean", cls="cls", last="lasttoken")
# As Qwen3-Reranker's makers prompt it.
RERANK_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)

ENCODER = dict(intermediate_size=40, layer_norm_eps=0.01, max_position_embeddings=320)
BERT = ENCODER | dict(hidden_size=48, num_attention_heads=3)
XLM_ROBERTA = ENCODER | dict(hidden_size=32, num_attention_heads=2, type_vocab_size=1, bos_token_id=0, pad_token_id=1)
QWEN3 = sizes(32, 40, 2, 1, head_dim=32, tie_word_embeddings=True, max_position_embeddings=1024)
# Attention is sharp, and biases are small enough that a vector depends on its text.
GAINS = {"query.weight": 2.0, "embeddings.weight": 4.0, "bias": 0.3}


def encoder(name: str, model_type: str, config: dict[str, Any]) -> Recipe:
    return Recipe(name, model_type, config, gains=GAINS, auto_class=AutoModel)


def cross_encoder(name: str, model_type: str, config: dict[str, Any]) -> Recipe:
    return Recipe(
        name, model_type, config | dict(num_labels=1), gains=GAINS, auto_class=AutoModelForSequenceClassification
    )


def write_model(recipe: Recipe, tokenizer: Any, pooling: str | None = None, normalize: bool = True) -> Path:
    """With a pooling, the folder is as sentence-transformers saves it."""
    folder = MODELS / recipe.name
    shutil.rmtree(folder, ignore_errors=True)
    save(random_model(recipe), recipe, tokenizer, folder)
    if pooling:
        # Or the library would put each text into the chat template, which Qwen3-Embedding's makers do not.
        text_only = dict(text=dict(method="forward", method_output_name="last_hidden_state"))
        body = Transformer(
            str(folder), modality_config=text_only, module_output_name="token_embeddings", max_seq_length=300
        )
        modules = [body, Pooling(body.get_embedding_dimension(), POOLINGS[pooling])]
        SentenceTransformer(modules=modules + [Normalize()] * normalize).save(str(folder), create_model_card=False)
    convert(folder, recipe)
    return folder


def rounded(values: Any) -> list[float]:
    return [round(float(value), 5) for value in values]


def embeddings(folder: Path, all_poolings: bool = True) -> dict[str, Any]:
    """Vectors of unit length, by pooling."""
    model = SentenceTransformer(str(folder), model_kwargs=dict(dtype=torch.float32))
    own = next(name for name, mode in POOLINGS.items() if mode == model[1].pooling_mode)
    vectors = {}
    for name in POOLINGS if all_poolings else [own]:
        model[1].pooling_mode = POOLINGS[name]
        vectors[name] = [rounded(vector) for vector in model.encode(TEXTS, batch_size=1, normalize_embeddings=True)]
    tokens = model.tokenizer(TEXTS)["input_ids"]
    assert max(map(len, tokens)) <= model.max_seq_length
    return dict(pooling=own, longest_input=model.max_seq_length, tokens=tokens, vectors=vectors)


def cross_encoder_scores(folder: Path) -> dict[str, Any]:
    """`second_text` is the index of the first token of type 1, or 0."""
    model = CrossEncoder(str(folder), model_kwargs=dict(dtype=torch.float32))
    logits = model.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Identity())
    pairs = model.tokenizer([QUERY] * len(TEXTS), TEXTS)
    assert max(map(len, pairs["input_ids"])) <= model.max_seq_length
    second_text = pairs["token_type_ids"][0].index(1) if "token_type_ids" in pairs else 0
    return dict(tokens=pairs["input_ids"], second_text=second_text, logits=rounded(logits))


def yes_or_no_scores(folder: Path) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    yes, no = tokenizer.vocab["yes"], tokenizer.vocab["no"]
    tokens = tokenizer([RERANK_PROMPT.format(QUERY, text) for text in TEXTS])["input_ids"]
    rows = [model(torch.tensor([prompt])).logits[0, -1] for prompt in tokens]
    return dict(tokens=tokens, second_text=0, logits=rounded(row[yes] - row[no] for row in rows))


def download(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))


def main() -> None:
    llama_cpp_folder()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    word_pieces, unigrams = encoder_tokenizers.word_pieces(), encoder_tokenizers.unigrams()
    qwen3_embedding = Recipe("qwen3-embedding", "qwen3", QWEN3, auto_class=AutoModel)
    embedders = [
        write_model(encoder("bert", "bert", BERT), word_pieces, "mean"),
        write_model(encoder("xlm-roberta", "xlm-roberta", XLM_ROBERTA), unigrams, "cls", normalize=False),
        write_model(qwen3_embedding, encoder_tokenizers.with_end_token(), "last"),
    ]
    cross_encoders = [
        write_model(cross_encoder("bert-rerank", "bert", BERT), word_pieces),
        write_model(cross_encoder("xlm-roberta-rerank", "xlm-roberta", XLM_ROBERTA), unigrams),
    ]
    # The converter knows this one by the folder's name.
    prompted = write_model(Recipe("qwen3-reranker", "qwen3", QWEN3), encoder_tokenizers.with_yes_and_no())
    models = {folder.name: embeddings(folder) for folder in embedders}
    models |= {folder.name: cross_encoder_scores(folder) for folder in cross_encoders}
    models[prompted.name] = yes_or_no_scores(prompted)
    models["all-MiniLM-L6-v2"] = embeddings(download("sentence-transformers/all-MiniLM-L6-v2"), all_poolings=False)
    models["ms-marco-MiniLM-L6-v2"] = cross_encoder_scores(download("cross-encoder/ms-marco-MiniLM-L6-v2"))
    text = json.dumps(dict(query=QUERY, texts=TEXTS, models=models), ensure_ascii=False, separators=(",", ":"))
    (FIXTURES / "vectors_and_scores.json").write_text(text.replace("],[", "],\n[").replace('},"', '},\n"') + "\n")


if __name__ == "__main__":
    main()
