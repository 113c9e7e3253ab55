import json
import random
import signal
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import filelock
import huggingface_hub
import huggingface_hub.constants
import pytest
from command import error_of, in_terminal, output_of, self_signed, started, tickwise
from fake_hub import REPO, FakeHub, checksum
from harness import PATIENCE, TINY, wait_until

WEIGHTS = random.Random(0).randbytes(100_000)
FOLDER = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": WEIGHTS}


@pytest.fixture
def hub(monkeypatch):
    # Or huggingface_hub would call the real hub too.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with closing(FakeHub()) as hub:
        hub.files = {"m-Q4_K_M.gguf": WEIGHTS}
        yield hub


@pytest.fixture
def env(hub, tmp_path):
    return hub.environment(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub/models--acme--model"


def pull(env, source=REPO):
    return Path(output_of("pull", source, env=env).strip())


def cached(cache):
    return {path.as_posix().split("/snapshots/")[1][41:] for path in cache.glob("snapshots/**/*") if path.is_file()}


def named(*names):
    return {name: name.encode() for name in names}


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


def leave_partial(cache, content):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{checksum('.gguf', WEIGHTS)}.incomplete").write_bytes(content)


def test_only_the_files_of_the_model_are_fetched(hub, env, cache):
    needed = FOLDER | named("chat_template.jinja", "generation_config.json")
    hub.files = needed | named("README.md", "onnx/model.onnx", "pytorch_model.bin", "m-Q8_0.gguf")
    folder = pull(env)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == needed


def test_an_embedding_model_comes_with_the_files_that_say_how_it_pools(hub, env, cache):
    needed = FOLDER | named("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
    hub.files = needed | named("onnx/config.json", "2_Dense/model.safetensors", "vocab.json", "merges.txt")
    pull(env)
    assert cached(cache) == set(needed)


def test_the_older_tokenizer_files_stand_in_for_tokenizer_json(hub, env, cache):
    hub.files = named("config.json", "vocab.json", "merges.txt", "added_tokens.json", "model.safetensors")
    pull(env)
    assert cached(cache) == set(hub.files)


def test_shards_follow_the_index(hub, env, cache):
    needed = named("config.json", "tokenizer.json", "a.safetensors", "b.safetensors")
    needed["model.safetensors.index.json"] = index_of("a.safetensors", "b.safetensors", "a.safetensors")
    hub.files = needed | named("consolidated.safetensors")
    pull(env)
    assert cached(cache) == set(needed)


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("", ["m.Q4_K_M.gguf"]),
        (":q4_k", ["m_q4_k.gguf"]),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":F16", ["m-f16.gguf"]),
        (":bf16", ["odd name #1?-BF16.gguf"]),
        (":m-f16.gguf", ["m-f16.gguf"]),
        (":Q8_0", ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"]),
    ],
)
def test_a_quant_picks_its_files(hub, env, cache, quant, expected):
    hub.files = named("m.Q4_K_M.gguf", "m_q4_k.gguf", "m-UD-Q4_K_M.gguf", "m-f16.gguf", "mmproj-m-f16.gguf")
    hub.files |= named("odd name #1?-BF16.gguf", "Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf")
    assert pull(env, REPO + quant).read_text() == expected[0]
    assert cached(cache) == set(expected)


@pytest.mark.parametrize(
    ("files", "source", "complaint"),
    [
        (named("m-Q4_0.gguf", "m-Q8_0.gguf"), f"{REPO}:Q9", "has no quant 'Q9'; it has Q4_0, Q8_0"),
        (named("1b-Q8_0.gguf", "3b-Q8_0.gguf"), REPO, "one of 1b-Q8_0.gguf, 3b-Q8_0.gguf"),
        (named("m-Q8_0-00001-of-00002.gguf"), REPO, "lacks 'm-Q8_0-00002-of-00002.gguf'"),
        (FOLDER, f"{REPO}:Q8_0", "has no GGUF files"),
        (named("config.json", "pytorch_model.bin"), REPO, "neither GGUF files nor config.json with model.safetensors"),
        (named("config.json", "model.safetensors"), REPO, "no tokenizer.json"),
        (FOLDER, "acme/modle", "acme/modle: no such file, folder or repository"),
    ],
)
def test_what_cannot_be_had_is_explained_before_any_weights_move(hub, env, files, source, complaint):
    hub.files = files
    assert complaint in error_of("pull", source, env=env)
    assert not hub.downloads()


@pytest.mark.parametrize(
    "path", ["./a", "../a", "/a/b", "~/a", "a/b.gguf", "a/b/c", "a/b/", "a", "models/lama", "a/b:"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, env, tmp_path, path):
    (tmp_path / "models").mkdir()
    line = error_of("pull", path, env=env, cwd=tmp_path)
    assert path in line and "no such file" in line
    assert not hub.seen


def test_the_hubs_address_marks_a_repository_even_beside_a_folder_of_its_owners_name(env, tmp_path):
    (tmp_path / "acme").mkdir()
    assert f"hf.co/{REPO}" in error_of("pull", REPO, env=env, cwd=tmp_path)
    for address in ("hf.co", "https://huggingface.co"):
        assert output_of("pull", f"{address}/{REPO}", env=env, cwd=tmp_path).endswith("m-Q4_K_M.gguf\n")


def test_a_renamed_repository_is_followed(env):
    assert pull(env, "acme/old-name").read_bytes() == WEIGHTS


def test_a_connection_that_keeps_dropping_is_resumed(hub, env):
    hub.cut_after = 15_000
    assert pull(env).read_bytes() == WEIGHTS
    assert [seen.range for seen in hub.downloads()] == [
        None,
        *(f"bytes={at}-" for at in range(15_000, 100_000, 15_000)),
    ]


@pytest.mark.parametrize(
    ("partial", "honours_ranges", "ranges"),
    [
        (WEIGHTS[:500], True, ["bytes=500-"]),
        (WEIGHTS[:500], False, ["bytes=500-"]),
        (WEIGHTS, True, []),
        (WEIGHTS + b"x", True, [None]),
        (bytes(500), True, ["bytes=500-", None]),
    ],
    ids=["sound", "ranges ignored", "whole", "too long", "damaged"],
)
def test_what_an_earlier_run_left_is_used_where_it_is_sound(hub, env, cache, partial, honours_ranges, ranges):
    leave_partial(cache, partial)
    hub.honours_ranges = honours_ranges
    assert pull(env).read_bytes() == WEIGHTS
    assert [seen.range for seen in hub.downloads()] == ranges
    assert not list(cache.rglob("*.incomplete"))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_fails_its_checksum_is_not_kept(hub, env, cache, name):
    hub.files = FOLDER
    hub.sent_instead[name] = FOLDER[name][::-1]
    assert f"{name} does not match its checksum" in error_of("pull", REPO, env=env)
    assert name not in cached(cache) and not list(cache.glob(f"blobs/{checksum(name, FOLDER[name])}*"))
    assert output_of("list", env=env) == ""


def test_a_file_longer_than_announced_is_cut_off(hub, env):
    hub.sent_instead["m-Q4_K_M.gguf"] = WEIGHTS * 2
    assert "longer than the hub said" in error_of("pull", REPO, env=env)


def test_a_busy_hub_is_tried_again_but_not_for_ever(hub, env):
    hub.outages = [503] * 50
    assert "status 503" in error_of("pull", REPO, env=env)
    hub.outages = [503, 429]
    assert pull(env).read_bytes() == WEIGHTS


@pytest.mark.parametrize("kept_in", ["variable", "file"])
def test_the_token_opens_a_gated_repository_and_goes_to_no_other_host(hub, env, tmp_path, kept_in):
    hub.token = "hf_right"
    assert "is gated" in error_of("pull", REPO, env=env)
    assert "hf_wrong" not in error_of("pull", REPO, env=env | {"HF_TOKEN": "hf_wrong"})
    if kept_in == "file":
        (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhf_right\r\n")
    else:
        env["HF_TOKEN"] = "hf_right"
    assert pull(env).read_bytes() == WEIGHTS
    assert [seen.authorization for seen in hub.downloads()] == [None]


def test_a_token_cannot_add_a_header(hub, env):
    assert "HF_TOKEN" in error_of("pull", REPO, env=env | {"HF_TOKEN": "a\r\nX-Other: b"})
    assert not hub.seen


def test_a_private_authority_is_trusted_only_when_a_variable_names_it(tmp_path):
    cert, key = self_signed(tmp_path, "IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    with closing(FakeHub(tls)) as hub:
        hub.files = named("m.gguf")
        env = hub.environment(tmp_path) | dict.fromkeys(variables)
        assert "certificate" in error_of("pull", REPO, env=env)
        assert not hub.seen
        # The stand-in's storage host speaks plain HTTP, so a trusting client gets as far as that.
        for variable in variables:
            assert "not encrypted" in error_of("pull", REPO, env=env | {variable: cert})


@pytest.mark.parametrize("name", ["../../../../escaped.gguf", "{outside}/escaped.gguf", "a/../../escaped.gguf"])
def test_no_name_from_the_hub_leaves_the_snapshot(hub, env, tmp_path, name):
    name = name.format(outside=tmp_path)
    hub.files = named(name)
    assert "neither GGUF files" in error_of("pull", REPO, env=env)
    hub.files = named(name, "config.json", "tokenizer.json") | {"model.safetensors.index.json": index_of(name)}
    assert "lacks" in error_of("pull", REPO, env=env)
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("commit", "../../escaped", "named no commit"),
        ("etag", "../../escaped", "no checksum"),
        ("listing", b"<html>Log in to the Wi-Fi</html>", "did not answer with JSON"),
        ("listing", b"[]", "named no commit"),
    ],
)
def test_a_hub_that_talks_nonsense_is_refused(hub, env, tmp_path, field, value, complaint):
    setattr(hub, field, value)
    assert complaint in error_of("pull", REPO, env=env)
    assert not list(tmp_path.rglob("escaped*"))


def test_the_cache_serves_offline_and_when_the_hub_is_down(hub, env):
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in error_of("pull", REPO, env=offline)
    path = pull(env)
    hub.seen.clear()
    assert pull(offline) == path
    assert f"the cache has {REPO}:Q4_K_M" in error_of("pull", f"{REPO}:Q8_0", env=offline)
    assert not hub.seen
    hub.outages = [503] * 50
    done = tickwise("pull", REPO, env=env)
    assert done.stdout == f"{path}\n" and "using the cached copy" in done.stderr


def test_a_new_commit_fetches_only_what_changed_and_older_quants_stay_usable(hub, env, cache):
    hub.files |= named("m-Q8_0.gguf")
    old, _ = pull(env, f"{REPO}:Q8_0"), pull(env)
    hub.commit = "2" * 40
    hub.seen.clear()
    assert pull(env).parent.name == hub.commit == (cache / "refs/main").read_text()
    assert not hub.downloads()
    assert pull(env | {"HF_HUB_OFFLINE": "true"}, f"{REPO}:Q8_0") == old


def test_a_deleted_blob_is_fetched_again(env):
    pull(env).resolve().unlink()
    assert output_of("list", env=env) == ""
    assert pull(env).read_bytes() == WEIGHTS


def test_the_variables_place_the_cache_as_they_do_for_huggingface_hub(env, tmp_path):
    env |= {"HF_HOME": None, "XDG_CACHE_HOME": None, "HOME": tmp_path}
    for variable, value, folder in [
        ("HOME", tmp_path, ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", tmp_path / "xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/home", "home/hub"),
        ("HF_HUB_CACHE", tmp_path / "own", "own"),
    ]:
        env[variable] = value
        assert pull(env).is_relative_to(tmp_path / folder / "models--acme--model")


def test_a_cache_that_cannot_be_written_is_named(env, tmp_path):
    (tmp_path / "hub").write_text("a file where the folder should be")
    assert str(tmp_path / "hub") in error_of("pull", REPO, env=env)


def test_huggingface_hub_reads_our_download(hub, env, cache):
    hub.files = FOLDER | {"deep/m-Q8_0.gguf": b"gguf"}
    folder = pull(env)
    pull(env, f"{REPO}:Q8_0")
    assert huggingface_hub.snapshot_download(REPO, cache_dir=cache.parent, local_files_only=True) == str(folder)
    for name, content in hub.files.items():
        path = huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache.parent, local_files_only=True)
        assert Path(path).read_bytes() == content
    scan = huggingface_hub.scan_cache_dir(cache.parent)
    assert not scan.warnings and scan.size_on_disk == sum(map(len, hub.files.values()))


def test_we_read_the_download_of_huggingface_hub(hub, env, cache):
    theirs = huggingface_hub.hf_hub_download(
        REPO, "m-Q4_K_M.gguf", cache_dir=cache.parent, endpoint=hub.url, token=False
    )
    hub.seen.clear()
    assert pull(env) == pull(env | {"HF_HUB_OFFLINE": "1"}) == Path(theirs)
    assert not hub.downloads()


def test_the_lock_of_huggingface_hub_is_waited_for(hub, env, cache):
    lock = filelock.FileLock(cache.parent / ".locks" / cache.name / f"{checksum('.gguf', WEIGHTS)}.lock")
    lock.acquire()
    with (
        started("pull", REPO, env=env, stderr=subprocess.PIPE) as first,
        started("pull", REPO, env=env, stderr=subprocess.PIPE) as second,
    ):
        assert b"waiting for another download" in first.stderr.readline()
        assert b"waiting for another download" in second.stderr.readline()
        assert not hub.downloads()
        lock.release()
        assert first.wait(PATIENCE) == second.wait(PATIENCE) == 0
    assert len(hub.downloads()) == 1


def test_list_shows_each_whole_model_under_a_name_that_pull_takes(hub, env):
    assert "No models in" in tickwise("list", env=env).stderr
    hub.files |= FOLDER
    pull(env)
    pull(env, f"{REPO}:q4_k_m")
    rows = [line.split() for line in output_of("list", env=env).splitlines()]
    assert rows == [[REPO, "97.7", "KiB"], [f"{REPO}:Q4_K_M", "97.7", "KiB"]]


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(hub, env, tmp_path):
    hub.files = {"m.gguf": bytes(20 << 20)}
    lines = tickwise("pull", REPO, env=env).stderr
    assert "\r" not in lines and "\x1b" not in lines
    assert [int(line.split()[1][:-1]) // 10 for line in lines.splitlines()] == list(range(11))
    with in_terminal("pull", REPO, env=env | {"HF_HOME": tmp_path / "other"}) as terminal:
        assert terminal.read_until("100% of 20.0 MiB").endswith("\rm.gguf [####################] ")


@pytest.mark.parametrize("pattern", ["tiny-llama/*", "mistral/*", "mistral-*.gguf"])
def test_a_downloaded_model_answers_as_the_original_does(hub, env, pattern):
    paths = sorted(TINY.parent.glob(pattern))
    hub.files = {path.name: path.read_bytes() for path in paths}
    original = paths[0] if pattern.endswith(".gguf") else paths[0].parent
    flags = ["Hello", "--temperature", 0, "--max-tokens", 12]
    assert output_of("run", REPO, *flags, env=env) == output_of("run", original, *flags)


def test_a_signal_ends_a_server_that_is_still_downloading(hub, env):
    hub.gate.clear()
    with started("serve", REPO, "--port", 0, env=env, stdout=subprocess.PIPE) as process:
        wait_until(hub.downloads, "the download to start")
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
        assert process.stdout.read() == b""
