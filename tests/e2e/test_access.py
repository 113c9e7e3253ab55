"""Keys, TLS, and what web pages may do."""

import re
import ssl
import subprocess

import openai
import pytest
from harness import BINARY, PATIENCE, ROOT, TINY, RunningServer, greedy, post_bytes, read_to_end, read_until, token_ids

COMPLETION = "/v1/completions"
APP = "https://app.example"
FOR_ANY_KEY = ("/stats", "/requests", "/metrics/dispatch")
FOR_ADMINS = ("/trace", "/stats/steps", "/stats/pools")
RENDERS = ("/v1/completions/render", "/v1/chat/completions/render", "/v1/responses/render")
KEYS = {
    "admin": "admin = true",
    "ann": "",
    "bob": "",
    "red": "cache_group = 'team'",
    "blue": "cache_group = 'team'",
    "slow": "requests_per_minute = 2",
    "narrow": "models = ['a']",
    "second": "models = ['b']",
    "router": "requests_per_minute = 2",
}


def bearer(name):
    return {"Authorization": f"Bearer sk-{name}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    keys, config = folder / "keys.toml", folder / "tickwise.toml"
    keys.write_text("".join(f"[[keys]]\nkey = 'sk-{name}'\nname = '{name}'\n{more}\n" for name, more in KEYS.items()))
    config.write_text("".join(f"[[models]]\nsource = '{TINY}'\nalias = '{alias}'\n" for alias in "ab"))
    server = RunningServer("--config", config, "--api-key-file", keys, "--cors-origins", APP)
    yield server
    server.stop()
    assert "sk-" not in server.output()


def test_everything_but_health_and_metrics_needs_a_key(keyed):
    assert keyed.get("/health").status == keyed.get("/metrics").status == 200
    for headers in ({}, bearer("an"), bearer("annn"), {"Authorization": "Basic sk-ann"}, {"Authorization": "Bearer"}):
        replies = [keyed.get(path, headers) for path in ("/v1/models", "/nowhere", *FOR_ANY_KEY, *FOR_ADMINS)]
        replies += [keyed.post(path, greedy("a", 1), headers) for path in (COMPLETION, "/tokenize", "/models/unload")]
        for reply in replies:
            assert (reply.status, reply.error["code"]) == (401, "invalid_api_key")
            assert reply.headers["WWW-Authenticate"] == "Bearer" and b"sk-" not in reply.body
    assert keyed.get("/v1/models", {"Authorization": "bearer  sk-ann"}).status == 200


def test_the_routes_that_need_no_key_are_those_that_the_document_and_the_manual_name(keyed):
    operations = {
        (method.upper(), path): operation
        for path, methods in keyed.get("/openapi.json").json["paths"].items()
        for method, operation in methods.items()
    }
    public = {path for method, path in operations if keyed.request(method, path).status != 401}
    assert public == {path for (_, path), operation in operations.items() if operation.get("security") == []}
    sentence = (ROOT / "docs/security.md").read_text().partition("every route but")[2].partition(" needs")[0]
    assert public == set(re.findall("`(.*?)`", sentence))


def test_only_an_admin_sees_steps_flushes_and_changes_models(keyed):
    for name, status in {"ann": 403, "admin": 200}.items():
        assert {keyed.get(path, bearer(name)).status for path in FOR_ADMINS} == {status}
        for path in ("/metrics/dispatch/reset", "/flush_cache"):
            assert keyed.post(path, None, bearer(name)).status == status
        assert keyed.post("/models/unload", {"model": "b"}, bearer(name)).status == status
        assert keyed.post("/models/load", {"model": "b"}, bearer(name)).status == status


def test_a_key_sees_only_its_own_requests_and_usage(keyed):
    body = greedy("Hello", 2, model="a")
    ids = {name: keyed.post(COMPLETION, body, bearer(name)).json["id"] for name in ("ann", "bob")}
    ids[None] = keyed.post(COMPLETION, body).headers["X-Request-Id"]
    for name, visible in {"ann": {"ann"}, "bob": {"bob"}, "admin": set(ids)}.items():
        for caller, id in ids.items():
            assert keyed.get(f"/requests/{id}", bearer(name)).status == (200 if caller in visible else 404)
        for rows in (
            keyed.get("/requests", bearer(name)).json["requests"],
            keyed.get("/stats", bearer(name)).json["usage"],
        ):
            callers = {row["caller"] for row in rows}
            assert callers >= visible if name == "admin" else callers == visible
    assert b'"ann"' not in keyed.get("/metrics?format=openmetrics").body


def test_a_callers_id_finds_no_other_keys_request(keyed):
    body = greedy("Hello", 1, model="a", request_id="same")
    ids = {name: keyed.post(COMPLETION, body, bearer(name)).json["id"] for name in ("ann", "bob")}
    for name, listed in {"ann": [ids["ann"]], "red": [], "admin": [ids["bob"], ids["ann"]]}.items():
        assert [
            row["id"] for row in keyed.get("/requests?client_request_id=same", bearer(name)).json["requests"]
        ] == listed
        assert keyed.get("/requests/same", bearer(name)).json.get("id") == ids.get(name)


def test_reading_the_telemetry_counts_towards_no_rate_limit(keyed):
    assert {keyed.get(path, bearer("slow")).status for path in FOR_ANY_KEY * 3} == {200}


def test_a_key_sees_only_its_models(keyed):
    client = keyed.client_for("sk-narrow")
    assert [model.id for model in client.models.list()] == ["a"]
    assert client.completions.create(model="a", prompt="Hello").model == "a"
    assert keyed.get("/v1/models/b", bearer("narrow")).status == 404
    assert keyed.get("/get_model_info", bearer("second")).json["model_id"] == "b"
    body = {"prompt": "Hello", "tokens": [5], "messages": [{"role": "user", "content": "Hello"}]}
    for path in (COMPLETION, "/v1/chat/completions", "/tokenize", "/detokenize", "/apply-template", *RENDERS):
        fields = {"input": "Hello"} if "responses" in path else body
        hidden, missing = (keyed.post(path, fields | {"model": model}, bearer("narrow")) for model in "bc")
        assert hidden.status == 404 and str(hidden.error).replace("'b'", "'c'") == str(missing.error)
        for field in ("model", "error_code", "input_tokens", "verdict"):
            assert hidden.json.get("stats", {}).get(field) == missing.json.get("stats", {}).get(field)


def test_a_rate_limit_holds_for_its_key_alone(keyed):
    client = keyed.client_for("sk-slow")
    for _ in range(2):
        client.completions.create(model="a", prompt="Hello", max_tokens=1)
    with pytest.raises(openai.RateLimitError, match="2 requests per minute") as refusal:
        client.completions.create(model="a", prompt="Hello", max_tokens=1)
    assert 1 < int(refusal.value.response.headers["Retry-After"]) <= 30
    assert keyed.post(COMPLETION, greedy("a", 1, model="a"), bearer("ann")).status == 200


def test_rendering_and_probing_count_towards_a_rate_limit(keyed):
    def statuses():
        rendered = keyed.post(RENDERS[0], {"model": "a", "prompt": "Hello"}, bearer("router"))
        return [rendered.status, keyed.get("/health_generate", bearer("router")).status]

    assert statuses() + statuses() == [200, 200, 429, 429]


def test_keys_and_salts_share_no_cache_unless_grouped(keyed):
    def hit(name, **fields):
        usage = keyed.post(COMPLETION, greedy(token_ids(200), 1, model="a", **fields), bearer(name)).json["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    assert [hit("ann"), hit("ann"), hit("bob"), hit("admin")] == [False, True, False, False]
    assert [hit("ann", cache_salt=salt) for salt in "xyx"] == [False, False, True]
    assert not hit("bob", cache_salt="x")
    assert [hit("red"), hit("blue"), hit("blue", cache_salt="x")] == [False, True, False]


def test_a_bad_key_file_stops_the_start_with_its_line(tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text("[[keys]]\nkey = 'sk-a'\nname = 'a'\nmodel = ['m']\n")
    command = [BINARY, "serve", TINY, "--port", "0", "--api-key-file", keys]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0 and f"{keys}, line 4: unknown field 'model'" in result.stderr


def preflight(server, origin):
    wanted = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-sdk"}
    return server.request("OPTIONS", COMPLETION, None, {"Origin": origin} | wanted)


def test_cors_opens_to_listed_origins_only(keyed):
    reply = preflight(keyed, APP)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, APP)
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-sdk"
    for headers in (bearer("ann"), {}, bearer("ann") | {"Content-Encoding": "gzip"}):  # A page can read errors too.
        reply = keyed.post(COMPLETION, greedy("a", 2, model="a", stream=True), headers | {"Origin": APP})
        assert (reply.headers["Access-Control-Allow-Origin"], reply.headers["Vary"]) == (APP, "Origin")

    other = "https://other.example"
    assert preflight(keyed, other).status == 403
    for reply in (preflight(keyed, other), keyed.get("/v1/models", bearer("ann") | {"Origin": other})):
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_without_a_key_a_foreign_page_cannot_use_the_server(tiny):
    admitted = tiny.wait_until_idle()["tokens"]["input"]
    for headers, code in [
        ({"Origin": APP, "Content-Type": "text/plain"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Origin": "http://app.example:8000", "Host": "app.example:8000"}, "host_not_allowed"),
    ]:
        reply = tiny.post(COMPLETION, greedy("a", 1), headers)
        assert (reply.status, reply.error["code"]) == (403, code)
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert preflight(tiny, APP).status == 403
    assert tiny.stats()["tokens"]["input"] == admitted
    assert tiny.post(COMPLETION, greedy("a", 1), {"Origin": tiny.url}).status == 200


def test_a_proxys_host_and_any_origin_can_be_allowed(serve):
    server = serve(TINY, "--allowed-hosts", "llm.example", "--cors-origins", "*")
    reply = server.get("/v1/models", {"Host": "llm.example", "Origin": APP})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "*")
    assert server.get("/v1/models", {"Host": "other.example"}).status == 403


def make_certificate(folder, name):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return cert, key


def test_tls_carries_streams_refusals_and_disconnects(serve, tmp_path):
    cert, key = make_certificate(tmp_path, "server")
    server = serve(TINY, "--tls-cert", cert, "--tls-key", key, "--api-key", "sk-one", "--max-body", "1MiB")
    assert server.url.startswith("https://")
    with pytest.raises(ConnectionError):
        server.get("/health")  # In plain text.

    server.tls = ssl.create_default_context(cafile=cert)
    assert server.get("/v1/models").status == 401
    server.key = "sk-one"
    chunks = server.client.completions.create(model="x", prompt="Hello", max_tokens=300, temperature=0, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == server.complete("Hello", 300)["choices"][0]["text"]
    assert server.post("/tokenize", b" " * 20_000_000).status == 413

    with server.send(b"GET /health HTTP/1.0\r\n\r\n") as connection:
        connection.suppress_ragged_eofs = False  # The end must be announced by close_notify.
        assert read_to_end(connection).endswith(b'"ok"}')

    endless = greedy("Hello", 8000, n=4, stream=True)
    with server.send(post_bytes(COMPLETION, endless, "Authorization: Bearer sk-one\r\n")) as connection:
        read_until(connection, b"data: ")
    assert server.wait_until_idle()["tokens"]["generated"] < 16_000


def test_a_certificate_with_the_wrong_key_stops_the_start(tmp_path):
    cert, _ = make_certificate(tmp_path, "one")
    _, key = make_certificate(tmp_path, "other")
    command = [BINARY, "serve", TINY, "--port", "0", "--tls-cert", cert, "--tls-key", key]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0 and f"{key}: not the unencrypted PEM private key" in result.stderr
