"""Takes a list of requests through the engine, with or without asyncio."""

import asyncio
import contextlib
import json
import queue
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any, Literal

from . import _native
from ._errors import Error, error_of
from ._loading import Engine
from ._mail import Bell
from ._options import utf8

Kind = Literal["generate", "chat", "embed", "rerank"]
# A request's place in the list, and the C API's JSON with its vectors and with an `error` that is an Error.
Event = tuple[int, dict[str, Any]]

# Enough to keep any batch full. The rest of a list stays here, and leaves the engine's queue to other callers.
_MOST_IN_FLIGHT = 256
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0  # Seconds before a full queue is tried again.


class Run:
    """Each request is `options`, a JSON object, with one of `inputs`, a JSON object too. Each ends in a final event."""

    def __init__(self, engine: Engine, kind: Kind, options: str, inputs: list[str]) -> None:
        self._engine = engine
        self._kind = kind
        self._shared = "}" if options == "{}" else "," + options[1:]
        self._inputs = inputs
        self._bell = Bell()
        self._submitted = 0
        self._in_flight: dict[int, _native.Generation] = {}
        self._refused: list[Event] = []
        self._retry_at = 0.0
        self._pause = _FIRST_PAUSE
        self._cancelled = False
        self._closed = False

    def events(self) -> Generator[Event, None, None]:
        rings: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._bell.ring = lambda: rings.put(None) if rings.empty() else None
        try:
            while self._goes_on():
                if self._patience() == 0:
                    self._submit()
                if events := list(self._poll()):
                    yield from events
                elif self._goes_on():
                    with contextlib.suppress(queue.Empty):
                        rings.get(timeout=self._patience())
        finally:
            self.close()

    async def async_events(self) -> AsyncGenerator[Event, None]:
        loop, rung = asyncio.get_running_loop(), asyncio.Event()
        self._bell.ring = lambda: loop.call_soon_threadsafe(rung.set)
        try:
            while self._goes_on():
                if self._patience() == 0:
                    # Tokenising a long prompt or compiling a grammar would hold up the loop.
                    await asyncio.to_thread(self._submit)
                rung.clear()
                if events := list(self._poll()):
                    for event in events:
                        yield event
                    await asyncio.sleep(0)
                elif self._goes_on():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(self._patience()):
                            await rung.wait()
        finally:
            self.close()

    def cancel(self) -> None:
        """From any thread. The final events still arrive."""
        self._cancelled = True
        for generation in self._in_flight.copy().values():
            generation.cancel()

    def close(self) -> None:
        """From any thread. It cancels the requests, and no more events arrive."""
        self._closed = True
        # Dropping them would do, but a traceback may still hold one.
        for index, generation in self._in_flight.copy().items():
            generation.close()
            self._in_flight.pop(index, None)
        with contextlib.suppress(RuntimeError):  # Its event loop may be closed.
            self._bell.ring()

    def _goes_on(self) -> bool:
        return not self._closed and (bool(self._in_flight) or self._submitted < len(self._inputs))

    def _patience(self) -> float | None:
        """Seconds until there is something to submit. None if only an event can bring that about."""
        if self._submitted == len(self._inputs) or len(self._in_flight) >= _MOST_IN_FLIGHT:
            return None
        return max(0.0, self._retry_at - time.monotonic())

    def _submit(self) -> None:
        submit = getattr(self._engine.native, self._kind)
        while not self._closed and not self._refused and self._patience() == 0:
            index = self._submitted
            try:
                if self._cancelled:
                    raise error_of("the request was cancelled", "CANCELLED")
                self._in_flight[index] = submit(utf8(self._inputs[index])[:-1] + self._shared, self._bell.id)
            except Error as error:
                if error.code == "queue_full":
                    self._retry_at = time.monotonic() + self._pause
                    self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                    break
                self._refused.append((index, {"type": "final", "usage": {}, "receipt": {}, "error": error}))
            self._submitted += 1
            self._pause = _FIRST_PAUSE
        # Another thread may have asked for these while a request was on its way in.
        if self._closed:
            self.close()
        elif self._cancelled:
            self.cancel()

    def _poll(self) -> Iterator[Event]:
        """At most one event of each request, so that a slow reader still holds its requests back."""
        while self._refused:
            yield self._refused.pop()
        for index, generation in self._in_flight.copy().items():
            text = generation.poll()
            if text is None:
                continue
            event = json.loads(text)
            if event["type"] == "embeddings":
                event["vectors"] = [generation.vector(each) for each in range(event["inputs"])]
            elif event["type"] == "final":
                event["error"] = event["error"] and error_of(**event["error"])
                self._in_flight.pop(index, None)
                self._retry_at = 0.0
            yield index, event
