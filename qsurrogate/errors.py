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
    """The Hilbert space is not made of sites with a finite number of levels.

    Example:
        >>> qs.netket.MetropolisSurrogate(nk.hilbert.Fock(N=2))
        Traceback (most recent call last):
        qsurrogate.errors.UnsupportedHilbertError: ... Give it an `n_max`.
    """


class NoSupportError(RuntimeError):
    """No configuration with a non-zero amplitude was found.

    Example:
        >>> sampler = qs.Sampler.of(lambda _, spins: jnp.full(len(spins), -jnp.inf), qs.spins.FullSpace(6))
        >>> sampler.sample(jax.random.key(1), sampler.init(jax.random.key(0), None), None)
        Traceback (most recent call last):
        qsurrogate.errors.NoSupportError: The model's amplitude was zero at every configuration tried. ...
    """


class SaveError(OSError):
    """A checkpoint could not be written, usually because the disk is full. Earlier ones are kept.

    Attributes:
        result: what `qs.vmc.train` would have returned, if the run came to its end.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> try:
        ...     result = qs.vmc.train(jax.random.key(0), setup, max_steps=3, checkpoint="ring")
        ... except qs.errors.SaveError as error:
        ...     result = error.result
        >>> len(result.history["energy"])
        3
    """

    result: Any = None


class DeviceError(RuntimeError):
    """A job on a quantum device failed for good. The shots of earlier jobs are kept.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> proposal = qs.qiskit.HardwareTrotter(AerSimulator(), budget=qs.qiskit.Budget(jobs=0))
        >>> try:
        ...     qs.sample(jax.random.key(0), proposal, qs.Ising.zeros(2), n_chains=1, n_steps=1)
        ... except qs.errors.DeviceError as error:
        ...     print(type(error).__name__, proposal.usage.jobs)
        BudgetError 0
    """


class BudgetError(DeviceError):
    """The next job would exceed the budget, and was not sent.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> proposal = qs.qiskit.HardwareTrotter(AerSimulator(), budget=qs.qiskit.Budget(jobs=0))
        >>> qs.sample(jax.random.key(0), proposal, qs.Ising.zeros(2), n_chains=1, n_steps=1)
        Traceback (most recent call last):
        qsurrogate.errors.BudgetError: The next job could bring the jobs to 1, past the budget of 0...
    """
