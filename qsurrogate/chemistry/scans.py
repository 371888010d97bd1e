"""Energy curves, with each geometry's training started from the last."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax

from qsurrogate import vmc
from qsurrogate.chemistry.integrals import Integrals


class ScanPoint(NamedTuple):
    """One geometry of a `scan`. The last two are None if the space is too large to sum.

    Attributes:
        value: of the coordinate.
        result: of `qs.vmc.train`.
        hartree_fock: the mean-field energy.
        variational: the trained state's energy by full summation.
        exact: the ground energy.

    Example:
        >>> point = next(
        ...     qs.chemistry.scan(
        ...         jax.random.key(0),
        ...         lambda bond, like: qs.chemistry.molecule([("H", (0, 0, 0)), ("H", (0, 0, bond))], like=like),
        ...         [0.7414],
        ...         lambda hamiltonian: qs.vmc.Setup.of(hamiltonian, qs.models.Backflow()),
        ...         max_steps=2,
        ...     )
        ... )
        >>> round(point.hartree_fock, 3), round(point.exact, 3)
        (-1.117, -1.137)
    """

    value: float
    result: vmc.Result
    hartree_fock: float | None
    variational: float | None
    exact: float | None


def scan(
    key: jax.Array,
    integrals: Callable[..., Integrals],
    values: Iterable[float],
    setup: Callable[[vmc.Operator], vmc.Setup],
    **options: Any,
) -> Iterator[ScanPoint]:
    """Trains at each of `values` in turn, and yields each point when it is done.

    Args:
        key: a random key.
        values: of the bond, the angle or whatever else changes.
        integrals: called as `integrals(value, like=previous)`, as `qs.chemistry.h2o` and `lih` can be.
        setup: builds the `qs.vmc.Setup` for a Hamiltonian.
        options: those of `qs.vmc.train`.

    Yields:
        A `ScanPoint` for each value. Each training starts from the last state, if that has converged.

    Example:
        >>> def hydrogen(bond, like):
        ...     return qs.chemistry.molecule([("H", (0, 0, 0)), ("H", (0, 0, bond))], like=like)
        >>> def setup(hamiltonian):
        ...     return qs.vmc.Setup.of(hamiltonian, qs.models.Backflow())
        >>> points = qs.chemistry.scan(jax.random.key(0), hydrogen, [0.7414, 2], setup, accuracy=1e-3)
        >>> [round(point.variational, 3) for point in points]
        [-1.137, -0.949]
    """
    previous, variables = None, None
    for number, value in enumerate(values):
        previous = integrals(value, like=previous)
        run = setup(previous.hamiltonian())
        result = vmc.train(jax.random.fold_in(key, number), run, variables, **options)
        variables = result.variables if result.converged else None
        yield ScanPoint(float(value), result, previous.hartree_fock, *vmc.exact_check(run, result.variables))
