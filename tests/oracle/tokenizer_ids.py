"""Makes a small tokenizer of each style, and records what the `tokenizers` package gives for them and for real ones."""

import json
import os
import random
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "tokenizers"
TEST_DATA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tickwise" / "test-data"
RANDOM_TEXTS = 120
REAL = {
    "smollm2": "SmolLM2-135M-Instruct",
    "gpt2": "gpt2",
    "minilm": "all-MiniLM-L6-v2",
    "xlm-roberta": "xlm-roberta-base",
}

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"""
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "</think>", "[MASK]"]
HTML = ["<blockquote>", "<table>", "<td>", "</td>", "<b>", "</b>"]
FRAGMENTS = [
    *["the", "The", "THE", "camelCase", "it", "'s", "'LL", "'re", "tick", "wise", "7", "20", "12345", "٣", "²", "_"],
    *[" ", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\xa0", "\u180e", "\u3000", "\x85", "\u2028"],
    *[".", ",", "!?", "/", "-", "<", ">", "|", "$", "…", "中文", "かな", "한", "\u1112\u1161", "\u11ab", "\u11a7"],
    *["é", "e\u0301", "\u0323", "\u0338", "\u212b", "ﬁ", "Привет", "ǅ", "हिन्दी", "🦜", "₉", "▁", "\x00", "\x04"],
]
# Blocks that have not changed since Unicode 9, the oldest version among the libraries compared.
BLOCKS = [(0x20, 0x36F), (0x400, 0x52F), (0x900, 0x97F), (0x1100, 0x11FF), (0x1E00, 0x1EFF), (0x2000, 0x205F)]
BLOCKS += [(0x3041, 0x3096), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0xFF01, 0xFF5E), (0x1F600, 0x1F64F)]
WRITTEN_TEXTS = [
    *["", " ", "  the", "the ", "x₉ 🦜", "𠮷🦜깰", "It's 3.14159, isn't it?", "def f(x):\n\treturn x  # twice\r\n"],
    *[
        "<s>the",
        "<s> the</s>",
        "the<s>the",
        "</s></s>",
        "<|im_start|>user\nthe<|im_end|>\n",
        "<|im_end",
        "a  [MASK]  b",
    ],
    *["tickwise tickwises _tickwise", "하\u11a7", "a\u0301\u0323\u0301\u0323", "＜／think＞", " </think> \n the"],
    *["[CLS] Unaffable İstanbul ΟΔΟΣ. [SEP]", "q" * 100 + " " + "é" * 101, "a\x8fb\u200bc\ufffd\ue000\x1fd\ufeff"],
    *["1000000 ....... wwwww", "ｶﾞ ²\u0301 e\u0323\u0302 ㌖ \ufdfa ™", "<table><td>a  b</td> <b>c</b>\n\n\nthe"],
]


def random_text(rng: random.Random, fragments: list[str], rare: float) -> str:
    return "".join(
        chr(rng.randint(*rng.choice(BLOCKS))) if rng.random() < rare else rng.choice(fragments)
        for _ in range(rng.randint(1, 24))
    )


def trained(pre_tokenizer: Any, alphabet: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Trains on whole lines. Merges then cross the borders of words, so a wrong border changes the ids."""
    rng = random.Random(1)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=len(alphabet) + 450, initial_alphabet=alphabet, show_progress=False)
    common = [fragment for fragment in FRAGMENTS if alphabet or fragment not in "🦜₉"]
    tokenizer.train_from_iterator([random_text(rng, common, 0) for _ in range(2000)], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [(left, right) for left, right in model["merges"]]


def bpe(pieces: list[str], merges: list[tuple[str, str]], **options: Any) -> Tokenizer:
    return Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges, **options))


def finished(tokenizer: Tokenizer, bos: bool, added: list[AddedToken]) -> Tokenizer:
    tokenizer.add_special_tokens(MARKERS[:4])
    tokenizer.add_tokens(added or [AddedToken("</think>", normalized=False)])
    if bos:
        special = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=special)
    return tokenizer


def split(pattern: str, behavior: str = "isolated", invert: bool = False) -> Any:
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


def byte_level(steps: list[Any], normalizer: Any = None, llama_like: bool = False, added: Any = None) -> Tokenizer:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces, merges = trained(to_bytes, pre_tokenizers.ByteLevel.alphabet())
    # No merge gives the extra piece, so only ignore_merges finds it.
    tokenizer = bpe([*pieces, "Ġtickwise"], merges, ignore_merges=llama_like)
    tokenizer.normalizer = normalizer
    has_bytes = any(isinstance(step, pre_tokenizers.ByteLevel) for step in steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps if has_bytes else [*steps, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return finished(tokenizer, llama_like, added)


def sentencepiece(normalizer: Any, pre_tokenizer: Any, fallback: bool = True, added: Any = None) -> Tokenizer:
    pieces, merges = trained(pre_tokenizers.Metaspace(split=False), [])
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)] if fallback else []
    tokenizer = bpe(
        ["<unk>", "<s>", "</s>", *fallbacks, *pieces], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=fallback
    )
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return finished(tokenizer, True, added)


def gemma() -> Tokenizer:
    """The steps of transformers' GemmaTokenizer, with the kinds of added tokens that Gemma 3 has."""
    added = [AddedToken(text, normalized=False) for text in ["</think>", "\n\n", "▁▁", *HTML]]
    space = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer = sentencepiece(normalizers.Replace(" ", "▁"), space, added=added)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def pieces_of_fragments() -> list[str]:
    """The trainers of these two algorithms give another vocabulary on every run, so this takes BPE's."""
    return trained(pre_tokenizers.Metaspace(split=False), [])[0]


def word_piece(normalizer: Any, pre_tokenizer: Any, processor: Any, cleanup: bool) -> Tokenizer:
    words = sorted({piece.replace("▁", "") for piece in pieces_of_fragments()} - {""})
    pieces = ["<s>", "</s>", "[UNK]", *words, *[f"@@{word}" for word in words]]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    model = models.WordPiece(vocabulary, unk_token="[UNK]", continuing_subword_prefix="@@", max_input_chars_per_word=12)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = processor(("</s>", 1), ("<s>", 0))
    tokenizer.decoder = decoders.WordPiece("@@", cleanup)
    return finished(tokenizer, False, [])


def unigram() -> Tokenizer:
    """With byte fallback, and with few distinct scores, so that spellings often tie."""
    rng = random.Random(3)
    pieces = ["<unk>", *[f"<0x{byte:02X}>" for byte in range(256)], *pieces_of_fragments()]
    tokenizer = Tokenizer(models.Unigram([(piece, -rng.randint(2, 9) / 2) for piece in pieces], 0, True))
    spaces = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace("…", "...")]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFD(), *spaces])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return finished(tokenizer, True, [])


def styles() -> dict[str, Tokenizer]:
    legacy = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    flagged = [
        AddedToken("</think>", normalized=True),
        AddedToken("[MASK]", lstrip=True, rstrip=True, normalized=False),
        AddedToken("tickwise", single_word=True, normalized=True),
        AddedToken("\n\n", normalized=True),
    ]
    behaviors = [
        split("[/|]", "merged_with_previous"),
        pre_tokenizers.Split(".", "merged_with_next"),
        split("\t", "removed"),
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        pre_tokenizers.Digits(),
    ]
    cased = normalizers.BertNormalizer(lowercase=False)
    plain = normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()])
    return {
        "gemma": gemma(),
        "bert-cased": word_piece(cased, pre_tokenizers.BertPreTokenizer(), processors.BertProcessing, cleanup=True),
        "word-piece": word_piece(plain, pre_tokenizers.Whitespace(), processors.RobertaProcessing, cleanup=False),
        "unigram": unigram(),
        "llama2": sentencepiece(legacy, None),
        "llama2-flags": sentencepiece(legacy, None, added=flagged),
        "metaspace": sentencepiece(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
        "metaspace-unknown": sentencepiece(None, pre_tokenizers.Metaspace(), fallback=False),
        "llama3": byte_level([split(LLAMA3)], llama_like=True),
        "qwen2": byte_level([split(LLAMA3.replace("{1,3}", ""))], normalizers.NFC()),
        "tekken": byte_level([split(TEKKEN)], llama_like=True),
        "gpt-4o": byte_level([split(GPT4O, "removed", invert=True)]),
        "deepseek-v3": byte_level([split(r"\p{N}{1,3}"), split("[一-龥\u3040-ゟ゠-ヿ]+"), split(DEEPSEEK3)]),
        "all-steps": byte_level(behaviors, normalizers.NFKC(), added=flagged),
    }


def write(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def main() -> None:
    rng = random.Random(2)
    texts = WRITTEN_TEXTS + [random_text(rng, FRAGMENTS + MARKERS, 0.15) for _ in range(RANDOM_TEXTS)]
    write(FIXTURES / "texts.json", {"texts": texts})
    tokenizers = styles()
    for name, tokenizer in tokenizers.items():
        write(FIXTURES / name / "tokenizer.json", json.loads(tokenizer.to_str()))
    for name, folder in REAL.items():
        tokenizers[name] = Tokenizer.from_file(str(TEST_DATA / folder / "tokenizer.json"))
    for name, tokenizer in tokenizers.items():
        tokenizer.no_padding()
        tokenizer.no_truncation()
        ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
        decoded = [tokenizer.decode(row, skip_special_tokens=False) for row in ids]
        # Only where decoding does not give the text back.
        changed = {str(index): text for index, text in enumerate(decoded) if text != texts[index]}
        probe = tokenizer.encode("the")
        added = probe.special_tokens_mask
        around = {"prefix": probe.ids[: added.index(0)], "suffix": probe.ids[len(added) - added[::-1].index(0) :]}
        write(FIXTURES / name / "expected.json", around | {"ids": ids, "decoded": changed})


if __name__ == "__main__":
    main()
