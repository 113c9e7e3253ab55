from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack

import pytest
from harness import TINY, RunningServer, smollm


@pytest.fixture
def serve() -> Iterator[Callable[..., RunningServer]]:
    """Starts servers that are stopped when the test ends: serve(MODEL, "--flag", value)."""
    with ExitStack() as stack:

        def start(*arguments: object, env: Mapping[str, str] | None = None) -> RunningServer:
            server = RunningServer(*arguments, env=env)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture(scope="session")
def tiny() -> Iterator[RunningServer]:
    """A shared server with random weights, for tests in which the words do not matter."""
    server = RunningServer(TINY, "--alias", "tiny", "--max-context", 256, "--kv-tokens", 16384)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def smol() -> Iterator[RunningServer]:
    """A shared server with a real model."""
    server = RunningServer(smollm(), "--alias", "smol", "--kv-tokens", 16384)
    yield server
    server.stop()
