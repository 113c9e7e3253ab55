"""Runs programs and servers so that none outlives its measurement."""

import http.client
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

START_SECONDS = 300
RUN_SECONDS = 3600


class Failure(Exception):
    """One measurement failed. The others go on."""


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Ours, without the variables that would change an engine's flags unseen."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("TICKWISE_", "LLAMA_ARG_"))} | dict(extra)


def last_lines(log: IO[bytes]) -> str:
    log.seek(0)
    return " | ".join(log.read().decode(errors="replace").strip().splitlines()[-3:])


def lines_of(command: Sequence[object], env: Mapping[str, str] = {}) -> Iterator[str]:
    """A program's standard output, as it comes."""
    words = ["timeout", "--foreground", str(RUN_SECONDS), *map(str, command)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            words, env=environment(env), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, errors="replace"
        ) as process,
    ):
        assert process.stdout
        try:
            yield from process.stdout
            if process.wait() != 0:
                raise Failure(f"{Path(str(command[0])).name} exited with {process.returncode}: {last_lines(log)}")
        finally:
            process.terminate()


def output_of(command: Sequence[object], env: Mapping[str, str] = {}) -> str:
    return "".join(lines_of(command, env))


def peak_memory_gb(process: int | str) -> float:
    """The most that a process has had resident, mapped files included."""
    kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
    return int(kib) * 1024 / 1e9


@dataclass
class Server:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=RUN_SECONDS))

    def is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


@contextmanager
def serving(command: Sequence[object], env: Mapping[str, str] = {}) -> Iterator[Server]:
    """Adds --host and --port to the command, and waits until the model is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, env=environment(env), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            server = Server(port, process.pid)
            deadline = time.monotonic() + START_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"the server did not start: {last_lines(log)}")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
