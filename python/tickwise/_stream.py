from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from ._collectors import add_to_result
from ._results import Delta, Result
from ._run import Event, Run


class Stream:
    """An answer as it is generated. Read it with `for` or with `async for`: the request starts at the first read.

    Closing it or dropping it cancels the request. While it is not read, the request is paused.
    """

    result: Result
    """What has been read so far. It gets its usage and receipt at the end."""

    def __init__(self, run: Run) -> None:
        self.result = Result()
        self._run = run
        self._events: Iterator[Event] | None = None
        self._async_events: AsyncIterator[Event] | None = None

    def cancel(self) -> None:
        """From any thread. The stream ends soon, with the finish reason "cancelled" and a receipt."""
        self._run.cancel()

    def close(self) -> None:
        """From any thread. The stream ends at once."""
        self._run.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        self._require_unread(self._async_events)
        self._events = self._events or self._run.events()
        for _, event in self._events:
            if delta := self._add(event):
                return delta
        self._end()
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        self._require_unread(self._events)
        self._async_events = self._async_events or self._run.async_events()
        async for _, event in self._async_events:
            if delta := self._add(event):
                return delta
        self._end()
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    @staticmethod
    def _require_unread(other_way: object) -> None:
        """Only one of the two would be woken."""
        if other_way:
            raise RuntimeError("a stream is read with `for` or with `async for`, not with both")

    def _end(self) -> None:
        """After `close`, or a read that was interrupted, the text so far must not pass for the whole answer."""
        for choice in self.result.choices:
            choice.finish_reason = choice.finish_reason or "cancelled"

    def _add(self, event: dict[str, Any]) -> Delta | None:
        delta = add_to_result(self.result, event)
        if self.result.error and self.result.error.status != "CANCELLED":
            raise self.result.error
        return delta
