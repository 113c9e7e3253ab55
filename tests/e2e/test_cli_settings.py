import re
import shutil

import pytest
from command import error_of, output_of
from harness import ROOT, TINY


@pytest.fixture
def config(tmp_path):
    """Writes a configuration beside a copy of the tiny model, in a folder that is not the current one."""
    shutil.copytree(TINY, tmp_path / "models/tiny")

    def write(text):
        path = tmp_path / "tickwise.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def contexts(*arguments, env=None):
    return [int(tokens) for tokens in re.findall(r"Context +(\d+)", output_of("info", *arguments, env=env))]


def test_a_flag_wins_over_a_variable_over_a_models_table_over_the_top_level(config):
    file = config(f"""
        max-context = 100
        [[models]]
        source = "models/tiny"
        [[models]]
        source = "{TINY}"
        alias = "second"
        max_context = 200
    """)
    variable = {"TICKWISE_MAX_CONTEXT": 300}
    assert contexts("--config", file) == [100, 200]
    assert contexts(env={"TICKWISE_CONFIG": file, "TICKWISE_MAX_CONTEXT": ""}) == [100, 200]
    assert contexts("--config", file, env=variable) == [300, 300]
    assert contexts("--config", file, "--max-context=400", env=variable) == [400, 400]
    assert contexts("--config", file, "second") == [200]
    assert contexts("--config", file, env={"TICKWISE_MODEL": TINY.with_suffix(".gguf")}) == [100]


def test_every_flag_is_read_from_a_variable_and_from_the_file(config):
    for subcommand in ("serve", "run"):
        for name in set(re.findall(r"^  --([a-z-]+)", output_of(subcommand, "--help"), re.MULTILINE)) - {"config"}:
            assert f"tickwise.toml:1: {name}: it must be " in error_of(subcommand, "--config", config(f"{name} = {{}}"))
        for name in re.findall(
            r"^  --([a-z-]+) (?:N|X|MS|SIZE|TOKENS|SECONDS)\b", output_of(subcommand, "--help"), re.M
        ):
            variable = "TICKWISE_" + name.upper().replace("-", "_")
            assert f"{variable}: 'bad' is not a" in error_of(subcommand, TINY, env={variable: "bad"})


def test_a_file_saved_on_windows_reads_the_same(config):
    text = 'memory = "1GiB"\nmax-context = 96\n\n[[models]]\nsource = "models/tiny"\n'
    clean = output_of("info", "--config", config(text))
    assert output_of("info", "--config", config(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())) == clean
    assert "UTF-16" in error_of("info", "--config", config(text.encode("utf-16")))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\nthraeds = 2", ":2: thraeds: unknown key"),
        ("[server]\nport = 1", ":1: server: unknown key"),
        ('model = "a/b"', ":1: model: unknown key; name a model with `source`"),
        ('port = "8000"', ":1: port: it must be a whole number"),
        ("threads = 1.5", ":1: threads: it must be a whole number"),
        ("cors-origins = [1]", ":1: cors-origins: it must be a list of strings"),
        ("port = 70000", ":1: port: 70000 is more than 65535"),
        ('memory = "8 gigs"', ":1: memory: '8 gigs' is not a size"),
        ("max-queue = 1\nmax_queue = 2", ":2: max_queue: it is set twice"),
        ('api-key = ""', ":1: api-key: it is empty"),
        ("api-key = topsecret", ":1:"),
        ('[models]\nsource = "a"', ":1: models: write each model as a [[models]] table"),
        ('\n[[models]]\nalias = "a"', ":2: this model has no source"),
        ('[[models]]\nsource = "a"\nport = 1', ":3: port: this is not a model's own setting"),
        ('[[models]]\nsource = "a"\nload = "no"', ":3: load: it must be true or false"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_key(config, text, complaint):
    file = config(text)
    line = error_of("serve", "--config", file)
    assert f"{file}{complaint}" in line and "tops" not in line


def test_a_missing_model_beside_the_file_is_not_taken_for_a_repository(config, tmp_path):
    line = error_of("info", "--config", config('models = ["models/tyni"]'), env={"HF_HUB_OFFLINE": 1})
    assert f"{tmp_path}/models/tyni: no such file or folder" in line


def test_an_empty_key_variable_does_not_leave_the_server_open():
    assert "TICKWISE_API_KEY: it is empty" in error_of("serve", TINY, "--port", 0, env={"TICKWISE_API_KEY": ""})


def test_the_port_variable_that_kubernetes_sets_is_passed_over():
    assert "no model is named" in error_of("serve", env={"TICKWISE_PORT": "tcp://127.0.0.1:8000"})


def test_the_manuals_example_is_sound(config):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/cli.md").read_text(), re.DOTALL)[1]
    file = config(re.sub(r'(source|draft) = ".*"', r'\1 = "models/tiny"', example))
    assert contexts("--config", file) == [4096, 8192]


def test_a_server_takes_models_paths_and_lists_from_the_file(serve, config, tmp_path):
    (tmp_path / "shout.jinja").write_text("{{ messages[0].content | upper }}!")
    file = config("""
        cors-origins = ["https://a.example", "https://b.example"]
        cache-dir = "snapshots"
        temperature = 0
        kv-tokens = 256
        [[models]]
        source = "models/tiny"
        alias = "now"
        chat-template = "shout.jinja"
        [[models]]
        source = "models/tiny"
        alias = "later"
        load = false
        logit-bias = ["2=100"]
    """)
    server = serve("--config", file, env={"TICKWISE_API_KEY": "from-a-variable"})
    assert "later (waits for POST /models/load)" in server.output()
    assert server.get("/v1/models").status == 401
    server.key = "from-a-variable"
    assert (tmp_path / "snapshots").is_dir()
    assert "Access-Control-Allow-Origin" in server.get("/v1/models", {"Origin": "https://b.example"}).headers
    chat = {"model": "now", "messages": [{"role": "user", "content": "hi"}]}
    assert server.post("/apply-template", chat).json["prompt"] == "HI!"

    def choice(model, **fields):
        return server.post("/v1/completions", {"model": model, "prompt": "Hi", "max_tokens": 20} | fields).json[
            "choices"
        ][0]

    assert choice("now") == choice("now", temperature=0) != choice("now", temperature=2, seed=1)
    assert server.post("/models/load", {"model": "later"}).status == 200
    assert (choice("later")["text"], choice("later")["finish_reason"]) == ("", "stop")
