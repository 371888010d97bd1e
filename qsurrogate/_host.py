"""Calls from compiled code back to Python, whose errors reach the caller as themselves.

JAX does not define what an exception in a callback does. So within `own_errors` a callback that fails returns its
fallback, as do all later ones, and the block raises the error in place of its result.
"""

import contextlib
import functools
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

_blocks: dict[object, tuple[int, list[BaseException]]] = {}  # each open `own_errors`: its thread, and what has failed


def _listeners() -> list[list[BaseException]]:
    """The innermost block of this thread. One of XLA's own threads may be working for any."""
    blocks = list(_blocks.values())
    if threading.current_thread().name.startswith("Dummy"):
        return [failed for _, failed in blocks]
    return [failed for thread, failed in blocks if thread == threading.get_ident()][-1:]


def callback(function: Callable[..., Any], fallback: Any, *arguments: Any) -> Any:
    """`function` of `fallback` and the arguments as NumPy arrays, called once. Its result is like `fallback`."""

    def guarded(fallback: Any, *arguments: Any) -> Any:
        listeners = _listeners()
        try:
            stopped = listeners and all(listeners)
            return fallback if stopped else function(*jax.tree.map(np.asarray, (fallback, *arguments)))
        except BaseException as error:
            if not listeners:  # The user's own `jit` runs it, and nobody would look for the error.
                raise
            for failed in listeners:
                failed.append(error)
            return fallback

    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), fallback)
    return io_callback(guarded, shapes, fallback, *arguments)


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Waits for the callbacks of the block, and raises the first error among them."""
    failed: list[BaseException] = []
    _blocks[name := object()] = threading.get_ident(), failed
    try:
        with _hearing_interrupts():
            yield
            jax.effects_barrier()
    finally:
        del _blocks[name]
    if failed:
        raise failed[0]


@functools.cache
def _signals() -> tuple[socket.socket, socket.socket]:
    """The two ends of a local pipe, which carries the number of each signal."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
    return ends


@contextlib.contextmanager
def _hearing_interrupts() -> Iterator[None]:
    """Python handles Ctrl-C in the main thread alone, which may be waiting for a callback in another."""
    with contextlib.ExitStack() as cleanup:
        if (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            previous = signal.set_wakeup_fd(_signals()[1].fileno(), warn_on_full_buffer=False)
            if previous == -1:
                cleanup.callback(_arrived, 0)
                cleanup.callback(signal.set_wakeup_fd, -1)
            else:
                signal.set_wakeup_fd(previous)
        yield


def _arrived(seconds: float) -> bytes:
    return _signals()[0].recv(2**16) if select.select(_signals()[:1], [], [], seconds)[0] else b""


def pause(seconds: float) -> None:
    """Sleeps. Within `own_errors`, Ctrl-C ends that in any thread."""
    if signal.SIGINT in _arrived(seconds):
        raise KeyboardInterrupt
