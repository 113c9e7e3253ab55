"""Drives the dashboard in Debian's Chromium."""

import re
import socket

import pytest
from command import started
from harness import MODELS, ROOT, TINY, smollm, token_ids, wait_until
from playwright.sync_api import expect

MARKUP = '<img src="x" onerror="alert(1)"><b>bold</b>'
KEYS = """
[[keys]]
name = "ops"
key = "admin-secret"
admin = true

[[keys]]
name = "guest"
key = "guest-secret"
"""


@pytest.fixture
def server(serve):
    return serve(TINY, "--alias", "tiny", "--max-context", 128, "--kv-tokens", 4096)


def visit(page, server):
    page.goto(server.url)
    expect(page.get_by_role("status")).to_have_text("Live")


def figure(page, card, label):
    return page.locator(f"#{card} .figures div", has_text=label).locator("dd")


def width_of(locator):
    return locator.evaluate("element => element.getBoundingClientRect().width")


def milliseconds(text):
    number, unit = text.split()
    return float(number) * {"ms": 1, "s": 1000}[unit]


def tab_to(page, selector):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"Tab does not reach {selector}")


def test_every_file_is_served_as_it_is_under_a_strict_policy(tiny):
    files = list((ROOT / "src/server/dashboard/static").glob("[!.]*"))
    assert len(files) > 10
    for file in files:
        reply = tiny.get("/" if file.name == "index.html" else f"/dashboard/{file.name}")
        assert (reply.status, reply.body) == (200, file.read_bytes())
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|\*|:", policy)
    for path in ["/dashboard/", "/dashboard/missing.js", "/dashboard/../dashboard.cpp", "/dashboard/index.html"]:
        assert tiny.get(path).status == 404


def test_the_charts_fill_and_a_request_opens_to_its_receipt(page, server):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, server)
    expect(page.locator("#steps")).to_contain_text("No step has run yet")
    expect(figure(page, "first-token", "p50")).to_have_text("–")

    server.complete(token_ids(70), 8)
    answer = server.complete(token_ids(70) + token_ids(20, seed=1), 12)
    receipt, stats = answer["stats"], server.wait_until_idle()
    row = page.locator(".request", has_text=answer["id"])
    expect(row.locator("summary")).to_contain_text("OK90 in, 12 out")
    expect(figure(page, "cache", "reused")).to_have_text(f"{receipt['cached_tokens'] / 160:.0%}")
    expect(page.locator("#steps .readout")).to_contain_text(f"Step {stats['steps']}:")
    for label, state in [("in use", "in_use"), ("cached", "cached"), ("free", "free")]:
        expect(figure(page, "pool", label)).to_have_text(str(stats["kv_blocks"][state]))
    assert page.locator("#pool path.sky").get_attribute("d").count("M") == stats["kv_blocks"]["cached"] > 0
    for card, name in [("first-token", "ttft_ms"), ("inter-token", "itl_ms")]:
        shown = milliseconds(figure(page, card, "p99").inner_text())
        assert shown == pytest.approx(stats["recent"][name]["p99"], rel=0.01, abs=0.01)
    for card, lines in {"throughput": 2, "first-token": 3, "inter-token": 3, "queue": 3, "cache": 3}.items():
        assert page.locator(f"#{card} .line").count() >= lines
    assert width_of(page.locator("#steps path.blue")) > 0 and width_of(page.locator("#steps path.green")) > 0
    ops = [op for op in server.get("/stats").json["roofline"]["ops"] if op["operations"] and op["bytes"]]
    assert page.locator("#roofline circle").count() == len(ops) > 0
    expect(page.locator("#roofline svg")).to_contain_text("B/s")

    row.locator("summary").click()
    expect(row.locator(".verdict")).to_have_text(receipt["verdict"])
    expect(row).to_contain_text(f"90 tokens, {receipt['cached_tokens']} cached")
    share = width_of(row.locator(".receipt .bar .green")) / width_of(row.locator(".receipt .bar"))
    assert share == pytest.approx(receipt["phases_ms"]["decode"] / receipt["e2e_ms"], abs=0.01)
    assert all(url.startswith(server.url) for url in asked)

    for width in [800, 320]:
        page.set_viewport_size({"width": width, "height": 700})
        wait_until(lambda: page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page to fit")


def test_the_chat_shows_a_models_markup_as_text_above_its_receipt(page, serve, tmp_path):
    # Given markup, the model goes on with markup.
    (tmp_path / "template").write_text("{{ messages[-1].content }}" + "<b>x</b>" * 6)
    server = serve(smollm(), "--chat-template", tmp_path / "template", "--temperature", 0, "--max-context", 80)
    visit(page, server)
    page.get_by_label("Message").fill(MARKUP)
    page.get_by_role("button", name="Send").click()
    verdict = page.locator("#chat .answer + .receipt .verdict").inner_text()
    assert verdict == server.get("/requests").json["requests"][0]["verdict"]
    assert re.search(r"</?[a-z]+[ >]", page.locator(".answer").inner_text())
    assert page.locator(".question").inner_text() == MARKUP
    assert page.locator(".answer *, .question *").count() == 0

    page.provoked.append("400")
    page.get_by_label("Message").fill("word " * 200)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#chat .error")).to_contain_text("context")


def test_the_chat_offers_only_models_that_generate(page, serve):
    embedder = serve(MODELS / "bert")
    embedder.client.embeddings.create(model="bert", input="a")
    visit(page, embedder)
    expect(page.get_by_placeholder("No model here generates text")).to_be_disabled()
    page.locator(".request summary").click()
    expect(page.locator(".request .verdict")).to_be_visible()
    assert not re.search("NaN|undefined|null", page.locator("main").inner_text())

    visit(page, serve(MODELS / "bert", TINY, "--max-context", 64))
    expect(page.locator("#chat-model option")).to_have_text(["tiny-llama"])
    page.get_by_label("Message").fill("Hello")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#chat .receipt")).to_be_visible()


def test_names_ids_and_verdicts_stay_text(page, server):
    answer = server.complete(token_ids(5), 2)
    receipt = answer["stats"] | dict.fromkeys(["id", "model", "caller", "outcome", "verdict", "trace_id"], MARKUP)
    page.route("**/requests?*", lambda route: route.fulfill(json={"requests": [receipt]}))
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [{"id": MARKUP}, {"id": "other"}]}))
    visit(page, server)
    page.locator(".request summary").click()
    for selector in [".request .id", ".request .verdict", "#machine", "#chat-model"]:
        expect(page.locator(selector)).to_contain_text(MARKUP)
    assert page.locator("b, img[src=x]").count() == 0


def test_the_keyboard_works_everything(page, server):
    server.complete(token_ids(40), 6)
    steps = server.wait_until_idle()["steps"]
    visit(page, server)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    tab_to(page, "#theme")
    page.keyboard.press("Space")
    assert background() != light

    tab_to(page, "#steps svg")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#steps .readout")).to_contain_text(f"Step {steps - 1}:")

    tab_to(page, ".request summary")
    page.keyboard.press("Enter")
    expect(page.locator(".request .verdict")).to_be_visible()
    server.complete(token_ids(5), 1)
    expect(page.locator("#requests")).to_contain_text("Newer requests wait")
    expect(page.locator(".request summary")).to_be_focused()
    page.keyboard.press("Enter")

    tab_to(page, "#chat-text")
    page.keyboard.type("Hi\n")
    expect(page.locator("#chat .receipt")).to_be_visible()
    expect(page.locator(".request")).to_have_count(3)


def test_it_asks_for_a_key_and_shows_each_key_its_own(page, serve, tmp_path):
    (tmp_path / "keys.toml").write_text(KEYS)
    server = serve(TINY, "--max-context", 128, "--api-key-file", tmp_path / "keys.toml")
    ids = {}
    for server.key in ["admin-secret", "guest-secret"]:
        ids[server.key] = server.complete(token_ids(5), 2)["id"]
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.provoked += ["401", "403"]

    def enter(key):
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(key + "\n")

    page.goto(server.url)
    enter("wrong-secret")
    expect(page.locator("#key-error")).to_have_text("The server refused that key.")
    enter("guest-secret")
    expect(page.locator(".request .id")).to_have_text([ids["guest-secret"]])
    expect(page.locator("#steps")).to_contain_text("Only an admin key")

    page.get_by_role("button", name="Forget key").click()
    enter("admin-secret")
    expect(page.locator(".request")).to_have_count(2)
    page.reload()
    expect(page.locator("#steps svg")).to_be_visible()
    assert not any("secret" in url for url in [page.url, *asked])
    assert page.evaluate("localStorage.length") == 0 and page.context.cookies() == []


def test_it_says_when_the_server_is_loading_or_gone_and_recovers(page, tmp_path):
    page.provoked += ["503", "net::ERR_"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listens():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": hub, "HF_HUB_CACHE": tmp_path, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": None}
        with started("serve", "owner/repo", "--port", port, env=env | {"HF_TOKEN": None, "no_proxy": "127.0.0.1"}):
            wait_until(listens, "the server to listen")
            page.goto(f"http://127.0.0.1:{port}")
            expect(page.locator("#trouble")).to_contain_text("the server is loading")
    expect(page.get_by_role("status")).to_have_text("Offline")
    with started("serve", TINY, "--max-context", 128, "--port", port):
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#trouble")).to_be_hidden()
