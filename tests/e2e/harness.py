"""Starts the real binary and talks to it."""

import http.client
import json
import os
import random
import re
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import openai

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TICKWISE_BINARY", ROOT / "build/tickwise")).resolve()
GPU_BINARY = ROOT / "build/tickwise-gpu"
MODELS = ROOT / "tests/fixtures/models"
TINY = MODELS / "tiny-llama"
PATIENCE = 180  # Seconds. Only a failing test waits this long.

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tickwise"


def downloaded(name: str) -> Path:
    folder = cache_folder() / "test-data" / name
    assert folder.is_dir(), f"{folder} is missing: run `make test-data`"
    return folder


def recorded_vectors() -> Any:
    """A query, some texts, and what the reference implementation makes of them with each embedder and reranker."""
    return json.loads((ROOT / "tests/fixtures/vectors_and_scores.json").read_text())


def smollm() -> Path:
    return downloaded("SmolLM2-135M-Instruct")


def neutral_environment() -> dict[str, str]:
    """Ours, without the settings that would change what is tested or send it elsewhere."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("TICKWISE_", "OTEL_")) or k == "TICKWISE_ISA"}


def wait_until(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        def refuse(constant: str) -> None:
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.body.decode(), parse_constant=refuse)

    @property
    def error(self) -> dict[str, Any]:
        error: dict[str, Any] = self.json["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    @property
    def events(self) -> list[Any]:
        """The data of each server-sent event: parsed JSON, or "[DONE]"."""
        data = [line[6:] for line in self.body.decode().split("\n") if line.startswith("data: ")]
        return [item if item == "[DONE]" else json.loads(item) for item in data]


def read_reply(connection: socket.socket, method: str = "POST") -> Reply:
    with http.client.HTTPResponse(connection, method=method) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def read_until(connection: socket.socket, marker: bytes, count: int = 1) -> bytes:
    received = b""
    while received.count(marker) < count:
        piece = connection.recv(65536)
        assert piece, f"the connection ended before {marker!r}: {received[-300:]!r}"
        received += piece
    return received


def read_to_end(connection: socket.socket) -> bytes:
    def pieces() -> Iterator[bytes]:
        while piece := connection.recv(65536):
            yield piece

    return b"".join(pieces())


def post_bytes(path: str, body: Any, headers: str = "") -> bytes:
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n".encode() + data


class RunningServer:
    """`tickwise serve ARGUMENTS` on a free loopback port. `key` and `tls` apply to the calls made through it."""

    def __init__(self, *arguments: object, env: Mapping[str, str] | None = None, binary: Path = BINARY) -> None:
        self.key: str | None = None
        self.tls: ssl.SSLContext | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="tickwise-")
        self._log = Path(self._folder.name) / "output"
        self.state_home = Path(self._folder.name) / "state"
        inherited = neutral_environment() | {"XDG_STATE_HOME": str(self.state_home)}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [binary, "serve", *map(str, arguments), "--port", "0"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=inherited | dict(env or {}),
            )
        try:
            ready = wait_until(self._ready_line, "the server to start")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self.url = ready[1]
        self.port = int(ready[2])

    def _ready_line(self) -> re.Match[str] | None:
        assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.output()}"
        return re.search(r"(https?://127\.0\.0\.1:(\d+)).*\n", self.output())

    def output(self) -> str:
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace")

    def stop(self) -> None:
        """Fails unless the server exits cleanly, so a crash or a sanitizer's report cannot pass unseen."""
        if self.process.returncode is not None:
            return  # The test has collected the exit status itself.
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert status == 0, f"the server exited with {status}:\n{self.output()}"

    def client_for(self, key: str) -> openai.OpenAI:
        transport = openai.DefaultHttpxClient(verify=self.tls or True, trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE, http_client=transport
        )

    @property
    def client(self) -> openai.OpenAI:
        return self.client_for(self.key or "none")

    def connect(self, receive_buffer: int | None = None) -> socket.socket:
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", self.port))
        return self.tls.wrap_socket(connection, server_hostname="127.0.0.1") if self.tls else connection

    def send(self, data: bytes) -> socket.socket:
        connection = self.connect()
        connection.sendall(data)
        return connection

    def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Reply:
        """A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        authorization = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.connect()
        try:
            connection.request(method, path, data, authorization | dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Any, headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("POST", path, body, headers)

    def complete(self, prompt: str | list[int], max_tokens: int, **fields: Any) -> Any:
        """The JSON of a greedy completion of exactly `max_tokens` tokens."""
        reply = self.post("/v1/completions", greedy(prompt, max_tokens, **fields))
        assert reply.status == 200, reply.body
        return reply.json

    def stats(self) -> Any:
        return self.get("/stats").json["engine"]

    def wait_for(self, condition: Callable[[Any], object], what: str = "a change in /stats") -> Any:
        """Returns the first stats() that meet the condition."""
        return wait_until(lambda: stats if condition(stats := self.stats()) else None, what)

    def wait_until_idle(self) -> Any:
        def idle(stats: Any) -> bool:
            return bool(
                sum(stats["requests"].values()) == stats["requests"]["finished"] and not stats["kv_blocks"]["in_use"]
            )

        # The counters are read one by one, so the first idle look may miss the end of the last request.
        return wait_until(
            lambda: stats if idle(self.stats()) and idle(stats := self.stats()) else None,
            "every request to end and every page to come back",
        )


def greedy(prompt: str | list[int], max_tokens: int, **fields: Any) -> dict[str, Any]:
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True} | fields


def token_ids(count: int, seed: int = 0) -> list[int]:
    """Ordinary tokens of every test model."""
    generator = random.Random(seed)
    return [generator.randrange(20, 500) for _ in range(count)]
