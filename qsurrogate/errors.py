"""The errors that qsurrogate raises. Each message names the cause and the remedy."""

from typing import Any

__all__ = [
    "BudgetError",
    "DeviceError",
    "InputError",
    "NoSupportError",
    "NonFiniteError",
    "SaveError",
    "TooLargeError",
    "UnsupportedHilbertError",
]


class InputError(ValueError):
    """An argument has the wrong shape, type or value.

    Example:
        >>> qs.Sector(4, 5)
        Traceback (most recent call last):
        qsurrogate.errors.InputError: A group of 4 sites cannot hold 5 down spins.
    """


class NonFiniteError(InputError):
    """Parameters, or the output of a model, contain NaN or infinity.

    Example:
        >>> qs.Ising([jnp.nan], [[0.0]])
        Traceback (most recent call last):
        qsurrogate.errors.NonFiniteError: `Ising.fields` contains NaN or infinity. ...
    """


class TooLargeError(InputError):
    """The job is past a stated size limit. Nothing was allocated.

    Example:
        >>> qs.Lattice(40, 40)
        Traceback (most recent call last):
        qsurrogate.errors.TooLargeError: A lattice has 1024 sites at most, but this one has 1600.
    """


class UnsupportedHilbertError(InputError):
    """The Hilbert space is not made of sites with a finite number of levels."""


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
