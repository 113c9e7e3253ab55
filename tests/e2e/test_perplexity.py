import json
import shutil

import pytest
from command import error_of, output_of
from harness import ROOT, TINY, smollm

RECORDED = json.loads((ROOT / "tests/fixtures/perplexity.json").read_text())
OTHER = TINY.with_name("tiny-draft")


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(RECORDED["text"])
    return path


def score(model, text, *flags, env=None):
    return json.loads(output_of("perplexity", model, "--text", text, "--json", *flags, env=env))


def copy_that_adds_bos(folder):
    shutil.copytree(TINY, folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    bos = next(token["content"] for token in tokenizer["added_tokens"] if token["id"] == 1)
    tokenizer["post_processor"]["single"].insert(0, {"SpecialToken": {"id": bos, "type_id": 0}})
    tokenizer["post_processor"]["special_tokens"] = {bos: {"id": bos, "ids": [1], "tokens": [bos]}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.mark.parametrize("case", ["plain", "with_bos"])
def test_the_figures_are_those_of_transformers(case, text, tmp_path):
    model = TINY if case == "plain" else copy_that_adds_bos(tmp_path / "model")
    report, expected = score(model, text, "--reference", OTHER, env={"TICKWISE_ISA": "scalar"}), RECORDED[case]
    assert report["scored_tokens"] == expected["scored_tokens"] >= 2 * 255
    for name in ["perplexity", "reference_perplexity", "kl_divergence"]:
        assert report[name]["mean"] == pytest.approx(expected[name], rel=2e-4), name
    assert report["kl_divergence"]["standard_error"] == pytest.approx(expected["kl_standard_error"], rel=1e-3)
    assert report["same_top_token"] == pytest.approx(expected["same_top_token"], abs=0.003)


def test_the_tuned_kernels_give_nearly_the_same(text):
    report = score(TINY, text)
    assert report["perplexity"]["mean"] == pytest.approx(RECORDED["plain"]["perplexity"], rel=5e-3)
    assert "kl_divergence" not in report


def test_divergence_is_zero_from_itself_and_grows_with_coarser_weights(text):
    none, fine, coarse = (
        score(TINY, text, "--reference", TINY, "--quantize", kind)["kl_divergence"]["mean"]
        for kind in ["none", "q8_0", "q4_0"]
    )
    assert 0 == none < fine < coarse / 10


def test_the_table_counts_the_chunks_asked_for(text):
    table = output_of("perplexity", TINY, "--text", text, "--reference", TINY, "--chunks", 1)
    assert "255 tokens" in table and "0.000000 ± 0.000000" in table and "100.00%" in table


def test_bad_input_names_its_cause(text):
    assert "--text" in error_of("perplexity", TINY)
    assert "one model at a time" in error_of("perplexity", TINY, OTHER, "--text", text)
    assert "another vocabulary" in error_of("perplexity", TINY, "--text", text, "--reference", smollm())
    text.write_text("Too short.")
    assert "a chunk needs 512" in error_of("perplexity", TINY, "--text", text)
    text.write_text("")
    assert "empty" in error_of("perplexity", TINY, "--text", text)
