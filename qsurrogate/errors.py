"""The errors that qsurrogate raises. Each message names the cause and the remedy."""

from typing import Any


class InputError(ValueError):
    """An argument has the wrong shape, type or value."""


class NonFiniteError(InputError):
    """Parameters, or the output of a model, contain NaN or infinity."""


class TooLargeError(InputError):
    """The job is past a stated size limit. Nothing was allocated."""


class UnsupportedHilbertError(InputError):
    """The Hilbert space cannot be described by two-level sites."""


class NoSupportError(RuntimeError):
    """No configuration with a non-zero amplitude was found."""


class SaveError(OSError):
    """A checkpoint could not be written, usually because the disk is full. Earlier ones are kept.

    Attributes:
        result: what `qs.vmc.train` would have returned, if the run came to its end.
    """

    result: Any = None


class DeviceError(RuntimeError):
    """A job on a quantum device failed for good. The shots of earlier jobs are kept."""


class BudgetError(DeviceError):
    """The next job would exceed the budget, and was not sent."""
