import os
import threading
import weakref
from concurrent.futures import Future
from typing import NoReturn

from tqdm.auto import tqdm

from . import _mail, _native
from ._errors import error_of


class _Downloads:
    """Draws a bar for each file, and tells the engine whether to go on."""

    def __init__(self, shown: bool) -> None:
        self.wanted = True
        self._shown = shown
        self._bars: dict[bytes, tqdm[NoReturn]] = {}

    def __call__(self, file: bytes, done: int, total: int) -> bool:
        if self._shown:
            if file not in self._bars:
                self.close()
                # The name comes from outside, and must not steer the terminal.
                name = repr(file.decode(errors="replace"))[1:-1]
                self._bars[file] = tqdm(desc=name, total=total or None, initial=done, unit="B", unit_scale=True)
            self._bars[file].update(done - self._bars[file].n)
        return self.wanted

    def close(self) -> None:
        for bar in self._bars.values():
            bar.close()


def _discard(loaded: Future[_native.Engine]) -> None:
    if not loaded.exception():
        loaded.result().close()


def _load(source: bytes, options: str, progress: bool) -> _native.Engine:
    """On another thread, so that Ctrl-C returns at once. A download then stops; reading the weights runs to its end."""
    downloads = _Downloads(progress)
    loaded: Future[_native.Engine] = Future()

    def run() -> None:
        try:
            engine = _native.Engine(source, options, downloads)
        except Exception as error:
            downloads.close()
            loaded.set_exception(error)
        else:
            downloads.close()
            loaded.set_result(engine)

    try:
        threading.Thread(target=run, name="tickwise-load", daemon=False).start()
        return loaded.result()
    except BaseException:
        downloads.wanted = False
        loaded.add_done_callback(_discard)
        raise
    finally:
        _mail.deliver(wait=False)


def _close(native: _native.Engine, process: int) -> None:
    native.close()
    if os.getpid() == process:
        _mail.deliver(wait=False)


class Engine:
    """Closes once neither the LLM nor a stream holds it, or at exit."""

    def __init__(self, model: str | os.PathLike[str], options: str, progress: bool) -> None:
        source = os.fsencode(model)
        if b"\0" in source:
            raise error_of("the model's name holds a zero byte", "INVALID_ARGUMENT")
        _mail.start()
        self.native = _load(source, options, progress)
        self.close = weakref.finalize(self, _close, self.native, os.getpid())
