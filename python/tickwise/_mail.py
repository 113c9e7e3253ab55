"""One thread for the process passes on what the engines' threads leave: wake-ups and lines of the log.

So a caller waits in Python alone, where Ctrl-C and asyncio's cancellation work as they always do.
"""

import contextlib
import itertools
import logging
import os
import threading
import weakref
from collections.abc import Callable

from . import _native

_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_log = logging.getLogger("tickwise")


class Bell:
    """Calls `ring`, on another thread, when a generation that was submitted with `id` has something new."""

    def __init__(self) -> None:
        self.ring: Callable[[], object] = lambda: None
        self.id = next(_ids)
        _bells[self.id] = self


_ids = itertools.count(1)
_bells: weakref.WeakValueDictionary[int, Bell] = weakref.WeakValueDictionary()
_starting = threading.Lock()
_started = False


def deliver(*, wait: bool) -> None:
    readers, lines = _native.take_mail(wait)
    # A closed event loop or a broken log filter must not stop the mail for everyone.
    for reader in readers:
        if bell := _bells.get(reader):
            with contextlib.suppress(RuntimeError):
                bell.ring()
    for level, message in lines:
        with contextlib.suppress(Exception):
            _log.log(_LEVELS[level], "%s", message)


def _deliver_for_ever() -> None:
    while True:
        deliver(wait=True)


def start() -> None:
    global _started
    with _starting:
        if not _started:
            _native.open_mailbox()
            threading.Thread(target=_deliver_for_ever, name="tickwise-mail", daemon=True).start()
            _started = True


def _forget_parent() -> None:
    global _started, _starting
    _started, _starting = False, threading.Lock()


os.register_at_fork(after_in_child=_forget_parent)
