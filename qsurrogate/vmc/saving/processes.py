"""What the processes of a run must decide together, and the signal with which a scheduler ends them."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


class Terminated(SystemExit):
    """SIGTERM arrived. Uncaught, this ends the program quietly with a shell's status for that signal."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def of_each(value: int) -> list[int]:
    """Every process's `value`. All of them must call this."""
    return [value] if jax.process_count() == 1 else process_allgather(np.int32(value)).tolist()


@contextlib.contextmanager
def catching_sigterm() -> Iterator[Callable[[], None]]:
    """Raises `Terminated` instead of dying, unless the program has a handler of its own.

    A lone process raises at once. Several raise together when they call what this yields, or one would wait for ever.
    """
    received = []

    def handle(*_: Any) -> None:
        received.append(True)
        if len(received) == jax.process_count() == 1:
            raise Terminated

    def poll() -> None:
        if any(of_each(bool(received))):
            raise Terminated

    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, handle))
        yield poll
