"""Small tokenizers of the kinds that embedding and rerank models have."""

import io
import re
import string
import tempfile
from collections import Counter
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tiny_models import LICENSE, train_tokenizer
from tiny_recipes import VOCABULARY
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import BertTokenizer, PreTrainedTokenizerFast

END = "<|endoftext|>"


def word_pieces() -> BertTokenizer:
    """Single characters, and the licence's commonest words."""
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    pieces += [f"##{letter}" for letter in letters]
    words = Counter(re.findall("[a-z]{2,}", LICENSE.read_text().lower()))
    pieces += [word for word, _ in words.most_common(VOCABULARY - len(pieces))]
    pieces += [f"[unused{number}]" for number in range(VOCABULARY - len(pieces))]
    return BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})


def unigrams() -> PreTrainedTokenizerFast:
    """XLM-RoBERTa's kind, with a character map of two rules: the real one takes 240 kB."""
    trained = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch, "rules.tsv")
        rules.write_text("A\t20\nE9\t65\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(LICENSE.read_text().splitlines()),
            model_writer=trained,
            vocab_size=VOCABULARY,
            normalization_rule_tsv=str(rules),
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=1,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    tokenizer = Tokenizer(models.Unigram([(piece.piece, round(piece.score, 3)) for piece in model.pieces], unk_id=3))
    tokenizer.normalizer = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    ends = dict(bos_token="<s>", cls_token="<s>", eos_token="</s>", sep_token="</s>")
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>", add_prefix_space=True, **ends
    )


def with_end_token() -> PreTrainedTokenizerFast:
    """Qwen3-Embedding's ends each text with a token that is not the one that ends its chat turns."""
    tokenizer = train_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {END}", pair=f"$A $B {END}", special_tokens=[(END, tokenizer.convert_tokens_to_ids(END))]
    )
    return tokenizer


def with_yes_and_no() -> PreTrainedTokenizerFast:
    return train_tokenizer("\nyes\nno" * 100)
