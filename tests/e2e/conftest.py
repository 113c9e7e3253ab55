import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import BINARY, PATIENCE, TINY, RunningServer, smollm
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def serve() -> Iterator[Callable[..., RunningServer]]:
    """Starts servers that are stopped when the test ends: serve(MODEL, "--flag", value)."""
    with ExitStack() as stack:

        def start(*arguments: object, env: Mapping[str, str] | None = None, binary: Path = BINARY) -> RunningServer:
            server = RunningServer(*arguments, env=env, binary=binary)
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


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is missing: run `scripts/packages.sh e2e`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"], timeout=PATIENCE * 1000)


@pytest.fixture
def page(browser, serve):  # With `serve`, so that the page closes before the servers stop.
    """Any error fails the test, except those that it names in `page.provoked`: Chromium logs each refused request."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.provoked = []
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert [error for error in errors if not any(part in error for part in page.provoked)] == []
