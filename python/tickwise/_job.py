from contextlib import aclosing, closing
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from tqdm.auto import tqdm

from ._collectors import Collector
from ._run import Run

Value = TypeVar("Value")


@dataclass
class Job(Generic[Value]):
    """A call that returns once all its requests have ended. Leaving it by an exception cancels those that have not."""

    run: Run
    collector: Collector[Value]
    items: int = 1
    progress: bool = False

    def finish(self) -> Value:
        with self._bar() as bar, closing(self.run.events()) as events:
            for event in events:
                if finished := self.collector.add(*event):
                    bar.update(finished)
        return self.collector.value()

    async def async_finish(self) -> Value:
        with self._bar() as bar:
            async with aclosing(self.run.async_events()) as events:
                async for event in events:
                    if finished := self.collector.add(*event):
                        bar.update(finished)
        return self.collector.value()

    def _bar(self) -> "tqdm[NoReturn]":
        return tqdm(total=self.items, disable=not self.progress or self.items < 2)
