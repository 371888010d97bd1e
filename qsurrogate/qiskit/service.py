"""Asking IBM's service: patience with its limit on requests, and errors that are safe to repeat."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from qsurrogate._host import pause
from qsurrogate.errors import InputError

_WAITS = (5, 15, 60, 60, 120, 300)  # seconds. The service takes five jobs a minute
_TOO_MANY = 429
_LONGEST = 300  # characters of a reason


def backend_of(mode: Any) -> Any:
    """The backend of a backend, a `Batch` or a `Session`."""
    backend = getattr(mode, "_backend", mode)
    if not hasattr(backend, "target"):
        raise InputError(f"`backend` must be a Qiskit backend, `Batch` or `Session`, not a {type(mode).__name__}.")
    return backend


def service_of(backend: Any) -> Any:
    """The service behind a real device. None for a simulator."""
    return getattr(backend, "service", None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__ if error.__suppress_context__ else None  # or it is one that the user is handling


def http_status(error: BaseException) -> int:
    """Of the reply that caused the error, or 0. Runtime hides it behind errors of its own."""
    replies = (cause for cause in _causes(error) if hasattr(cause, "status_code"))
    refused = type(error).__name__ == "IBMNotAuthorizedError"
    return next((max(0, cause.status_code) for cause in replies), 401 * refused)


def patiently[T](ask: Callable[[], T]) -> T:
    """Asks again while the service says that there are too many requests. It has then done nothing."""
    for seconds in _WAITS:
        try:
            return ask()
        except Exception as error:
            if http_status(error) != _TOO_MANY:
                raise
        pause(seconds)
    return ask()


def described(error: Exception, local: bool = False) -> str:
    """One line. The text of a failed request can quote its headers, so only its numbers are passed on."""
    name = type(error).__name__
    if status := http_status(error):
        code = re.search(r"code\W{1,6}(\d{4})\b", str(error))
        return f"status {status}{f', error code {code[1]}' if code else ''}"
    if local or name.startswith(("RuntimeJob", "RuntimeInvalidState", "IBMInputValue")):
        return f"{name}: {' '.join(str(getattr(error, 'message', error)).split())[:_LONGEST]}"
    return name
