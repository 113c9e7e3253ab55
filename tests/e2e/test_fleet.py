"""What `make fleet` starts: real workers, the real vllm-router and the real Prometheus."""

import json
import os
import random
import re
import signal
import socket
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, request_for, user
from fleet import ROUTER_FLAGS, Fleet
from harness import BINARY, MODELS, PATIENCE, ROOT, TINY, RunningServer, greedy, neutral_environment, wait_until
from manifests import queue_query
from observe import (
    COMPLETION,
    EMBEDDINGS,
    PARENT_SPAN,
    TRACE_ID,
    TRACEPARENT,
    Scrape,
    attributes,
    collecting,
    exporting_to,
    frozen_at_rest,
    log_lines,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SETTINGS = ["--kv-tokens", "16384"]


class Client(RunningServer):
    """Talks to a process that the fleet has started."""

    def __init__(self, member, port=None):
        self.key = self.tls = None
        self.process, self._log, self.port, self.url = member.process, member.log, port or member.port, member.url

    def post(self, path, body, headers=None):
        return super().post(path, body, {"Content-Type": "application/json"} | (headers or {}))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    arguments = [str(TINY), str(MODELS / "bert"), str(MODELS / "bert-rerank"), "--log-format", "json", *SETTINGS]
    with collecting() as collector:
        environment = neutral_environment() | exporting_to(collector.server_port, XDG_STATE_HOME=str(folder))
        with Fleet(arguments, folder, binary=BINARY, environment=environment) as running:
            running.start()
            yield SimpleNamespace(
                router=Client(running.router),
                router_metrics=Client(running.router, running.router_metrics_port),
                workers=[Client(worker) for worker in running.workers],
                prometheus=Client(running.prometheus),
                collector=collector,
                cache=folder / "cache",
            )


def words(seed, count=60):
    generator = random.Random(seed)
    return " ".join("".join(generator.choices(string.ascii_lowercase, k=4)) for _ in range(count))


def worker_of(fleet, receipt):
    (worker,) = [worker for worker in fleet.workers if worker.get(f"/requests/{receipt['id']}").status == 200]
    return worker


def wait_until_the_router_is_idle(fleet):
    """It counts a request against its worker until a little after the client has the answer."""
    busy = re.compile(r"^vllm_router_running_requests\S* (?!0$)", re.MULTILINE)
    wait_until(lambda: not busy.search(Scrape(fleet.router_metrics).text), "the router to see no load")


def first_choice(fleet, seed):
    """The worker that gets a new prompt while both are idle."""
    wait_until_the_router_is_idle(fleet)
    return worker_of(fleet, fleet.router.complete(words(seed), 1)["stats"])


def turn(fleet, path, texts):
    """The receipt. `texts` are the user's and the model's, in turn."""
    messages = [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), texts)]
    reply = fleet.router.post(path, greedy("".join(texts), 2) if path == COMPLETION else request_for(path, messages, 2))
    assert reply.status == 200, reply.body
    return reply.json["stats"]


@pytest.mark.parametrize("path", [CHAT, RESPONSES, COMPLETION])
def test_later_turns_go_to_the_conversations_worker_and_hit_its_cache(fleet, path):
    # It starts on the worker that the router likes less, so that only the cache can keep it there.
    busy = first_choice(fleet, f"first {path}")
    texts = [words(path)]
    wait_until_the_router_is_idle(fleet)
    with ThreadPoolExecutor() as pool, frozen_at_rest(busy):
        pool.submit(fleet.router.complete, words(f"filler {path}"), 1)
        busy.wait_for(lambda stats: stats["requests"]["waiting"])
        assert Scrape(fleet.router_metrics)("vllm_router_running_requests", worker=busy.url) == 1
        before = turn(fleet, path, texts)
    home = worker_of(fleet, before)
    assert home is not busy
    for number in range(3):
        assert first_choice(fleet, f"other {path} {number}") is busy
        texts += ["\nYes.", f"\nQuestion {number}?"]
        receipt = turn(fleet, path, texts)
        assert worker_of(fleet, receipt) is home and receipt["cache"]["source"] == "live"
        assert receipt["cached_tokens"] >= before["input_tokens"] - 1
        before = receipt
    inputs = Scrape(fleet.router_metrics).by("result", "vllm_router_kv_routing_inputs_total")
    assert "render" in inputs and "tokenize" not in inputs


def test_what_the_router_does_to_a_body_changes_no_answer(fleet):
    def answer(server, path, body):
        reply = server.post(path, body)
        assert reply.status == 200, reply.body
        if body.get("stream"):
            return "".join(event["choices"][0]["delta"].get("content") or "" for event in reply.events[:-1])
        text = json.dumps({key: reply.json.get(key) for key in ("choices", "output", "content", "data")})
        return re.sub(r'"id": "[^"]*"', "", text)

    sampled = {"temperature": 0.7, "top_p": 0.9, "seed": 5, "min_p": 0.01, "dry_multiplier": 0.5, "ignore_eos": True}
    cases = [(path, request_for(path, user("Hello"), 12, **sampled)) for path in DIALECTS]
    cases += [(CHAT, cases[0][1] | {"stream": True}), (COMPLETION, greedy(["a b", "c"], 12, **sampled))]
    cases += [(EMBEDDINGS, {"input": ["a", "b"]}), ("/v2/rerank", {"query": "a", "documents": ["b", "c"]})]
    for path, body in cases:
        assert answer(fleet.router, path, body) == answer(fleet.workers[0], path, body), path
    refused = fleet.router.post(CHAT, request_for(CHAT, user("Hi"), 1, top_p=7))
    assert refused.status == 400 and refused.error["param"] == "top_p"


def test_the_routers_own_routes_reach_the_workers(fleet):
    router = fleet.router
    assert router.get("/health_generate").json == {"status": "ok"}
    assert router.get("/get_model_info").json["model_id"] == router.get("/v1/models").json["data"][0]["id"]
    assert router.get("/get_server_info").json["kv_block_size"] == 32
    busy, idle = fleet.workers
    idle.wait_until_idle()
    with ThreadPoolExecutor() as pool, frozen_at_rest(busy):
        pool.submit(busy.complete, "Hi", 1)
        busy.wait_for(lambda stats: stats["requests"]["waiting"])
        loads = {entry["worker"]: entry["load"] for entry in router.get("/get_loads").json["workers"]}
    assert loads == {busy.url: 1, idle.url: 0}

    prompt = words("flushed")
    assert [router.complete(prompt, 1)["stats"]["cached_tokens"] > 32 for _ in range(2)] == [False, True]
    assert router.post("/flush_cache", None).status == 200
    assert [worker.stats()["kv_blocks"]["cached"] for worker in fleet.workers] == [0, 0]
    assert router.complete(prompt, 1)["stats"]["cached_tokens"] < 32


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", DIALECTS)
def test_an_id_and_a_traceparent_survive_the_hop(fleet, path, stream):
    id = f"trip-{path}-{stream}"
    body = request_for(path, user("Hi"), 2, stream=stream)
    # The router passes on no X-Request-Id for these two.
    fields, header = ({"request_id": id}, {}) if path in (RESPONSES, MESSAGES) else ({}, {"X-Request-Id": id})
    reply = fleet.router.post(path, body | fields, header | TRACEPARENT)
    own_id = reply.headers["Request-Id"]
    assert reply.status == 200 and f'"client_request_id":"{id}"' in reply.body.decode()
    assert not header or reply.headers["X-Request-Id"] == id

    worker = worker_of(fleet, {"id": own_id})
    (receipt,) = worker.get("/requests?" + urlencode({"client_request_id": id})).json["requests"]
    assert (receipt["id"], receipt["trace_id"]) == (own_id, TRACE_ID)
    line = wait_until(lambda: [line for line in log_lines(worker) if own_id in json.dumps(line)], "the log line")
    assert id in json.dumps(line) and TRACE_ID in json.dumps(line)

    def find_span():
        for name, _, data in list(fleet.collector.posts):
            if name == "/v1/traces" and own_id.encode() in data:
                spans = ExportTraceServiceRequest.FromString(data).resource_spans[0].scope_spans[0].spans
                return next(span for span in spans if attributes(span).get("gen_ai.response.id") == own_id)

    span = wait_until(find_span, "the span")
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE_ID, PARENT_SPAN)
    assert attributes(span)["tickwise.client_request_id"] == id


def test_prometheus_sees_both_workers_and_the_router(fleet):
    def values(query):
        answer = fleet.prometheus.get("/api/v1/query?" + urlencode({"query": query})).json
        return {series["metric"]["instance"]: float(series["value"][1]) for series in answer["data"]["result"]}

    workers = {f"127.0.0.1:{worker.port}" for worker in fleet.workers}
    everyone = workers | {f"127.0.0.1:{fleet.router_metrics.port}"}
    wait_until(lambda: values("up") == dict.fromkeys(everyone, 1), "a scrape of each")
    wait_until(lambda: set(values("vllm:kv_cache_usage_perc")) == workers, "vLLM's gauge from each worker")

    # The autoscaler's query, on real series.
    def queue_times():
        for worker in fleet.workers:
            worker.complete("Hi", 1)
        times = values(queue_query("instance", 'job="tickwise"'))
        return set(times) == workers and all(0 < seconds < PATIENCE for seconds in times.values())

    wait_until(queue_times, "a queue time of each worker")


def test_a_new_worker_starts_warm(fleet, serve):
    prompt = words("warm")
    cold = fleet.router.complete(prompt, 8)
    tokens = fleet.router.post("/tokenize", {"prompt": prompt}).json["tokens"]
    whole_pages = (len(tokens) - 1) // 32 * 32
    last_page = b"".join(token.to_bytes(4, "little") for token in tokens[whole_pages - 32 : whole_pages])
    # Pages are written in order.
    wait_until(lambda: any(last_page in file.read_bytes()[:200] for file in fleet.cache.glob("*/*.twkv")), "the files")

    warm = serve(TINY, *SETTINGS, "--cache-dir", fleet.cache).complete(prompt, 8)
    assert warm["stats"]["cached_tokens"] >= whole_pages > cold["stats"]["cached_tokens"]
    assert warm["choices"] == cold["choices"]


def test_with_a_worker_killed_under_load_every_request_gives_the_same_text(fleet):
    """The last to use the fleet."""
    router = fleet.router
    prompts = [words(f"load {number}", 10) for number in range(8)]
    answers = [router.complete(prompt, 24) for prompt in prompts]
    victim = worker_of(fleet, answers[0]["stats"])
    killed = Event()

    def keep_asking(index):
        after_the_kill = 0
        while after_the_kill < 3:
            after_the_kill += killed.is_set()
            assert router.complete(prompts[index], 24)["choices"] == answers[index]["choices"]

    finished = victim.stats()["requests"]["finished"]
    with ThreadPoolExecutor(len(prompts)) as pool:
        clients = [pool.submit(keep_asking, index) for index in range(len(prompts))]
        try:
            victim.wait_for(lambda s: s["requests"]["running"] and s["requests"]["finished"] > finished + 3)
            victim.process.kill()
            victim.process.wait()
        finally:
            killed.set()
    for client in clients:
        client.result()


def sockets_of(pid):
    """The addresses on which a process takes TCP connections or datagrams, as /proc spells them."""
    inodes = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            inodes.add(os.readlink(link))
    found = set()
    for table, state in {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}.items():
        path = Path("/proc/net", table)
        rows = [line.split() for line in path.read_text().splitlines()[1:]] if path.exists() else []
        found |= {row[1] for row in rows if row[3] == state and f"socket:[{row[9]}]" in inodes}
    return found


def launch(folder, *arguments):
    command = [sys.executable, ROOT / "scripts/fleet.py", *arguments, "--folder", folder, "--binary", BINARY]
    environment = neutral_environment() | {"XDG_STATE_HOME": str(folder)}
    return subprocess.Popen(
        map(str, command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, process_group=0
    )


def test_the_command_listens_on_loopback_only_and_ctrl_c_stops_everything(tmp_path):
    with launch(tmp_path, TINY, *SETTINGS, "--port", 0, "--prometheus-port", 0) as command:
        try:
            members = {}
            while "Ctrl-C" not in (line := command.stdout.readline()):
                assert line, command.stderr.read()
                members |= {name: int(pid) for name, pid in re.findall(r"^(\S+) .* process (\d+)", line)}
            hosts = {name: [address.split(":")[0] for address in sockets_of(pid)] for name, pid in members.items()}
            loopback = ["0100007F"]
            assert hosts == {"router": loopback * 2, "worker-1": loopback, "worker-2": loopback, "prometheus": loopback}
            os.killpg(command.pid, signal.SIGINT)  # As a terminal does.
            assert (command.wait(PATIENCE), command.stderr.read()) == (0, "")
        finally:
            command.kill()
    assert not [pid for pid in members.values() if Path(f"/proc/{pid}").exists()]
    assert "draining" in (tmp_path / "worker-2.log").read_text()


def test_the_command_says_why_it_cannot_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        for model, port, cause in [(TINY, taken, f"cannot use port {taken}"), ("./no-such-model", 0, "no-such-model")]:
            with launch(tmp_path, model, "--port", 0, "--prometheus-port", port) as command:
                assert cause in command.communicate(timeout=PATIENCE)[1] and command.returncode == 1


def test_the_manual_gives_the_flags_that_are_tested():
    command = re.search(r"^vllm-router (.*?)```", (ROOT / "docs/fleet.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    assert re.sub(r"--worker-urls( http\S+)+|\\", "", command).split() == ROUTER_FLAGS
